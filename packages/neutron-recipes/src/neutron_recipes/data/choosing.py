"""Chooses a model's inputs among named arrays: those of a `.npz` file, or of a dict."""

from collections.abc import Mapping, Sequence

from neutron_recipes.data.names import Role, is_never_a_sample, is_numbered, meaning_of, role_of
from neutron_recipes.data.reading import Reading, listed
from neutron_recipes.data.wording import option
from neutron_recipes.errors import CalibrationError

# None stands for a value that is no array.
Shapes = Mapping[str, tuple[int, ...] | None]


def choose_arrays(shapes: Shapes, origin: str, reading: Reading) -> list[list[str]]:
    """Groups of names, each with one name for each input."""
    count = len(reading.form.specs)
    if len(shapes) < count:
        raise CalibrationError(f"{origin} has {len(shapes)} arrays, too few for {count} inputs.")
    if reading.options.arrays:
        groups = _as_asked(reading.options.arrays, shapes, origin, count)
    elif count == 1:
        groups = [[name] for name in _for_one_input(shapes, origin, reading)]
    else:
        groups = [_for_several_inputs(shapes, origin, reading)]
    taken = [name for group in groups for name in group]
    if len(taken) < len(shapes) and not all(map(is_numbered, taken)):
        reading.note(f"from {listed(map(repr, taken))}")
    return groups


def _find(name: str, shapes: Shapes) -> str | None:
    alike = (each for each in shapes if each.casefold() == name.casefold())
    return name if name in shapes else next(alike, None)


def _as_asked(asked: Sequence[str], shapes: Shapes, origin: str, count: int) -> list[list[str]]:
    names = []
    for name in asked:
        if (found := _find(name, shapes)) is None:
            raise CalibrationError(f"{origin} has no array {name!r}. It has {listed(shapes)}.")
        names.append(found)
    if len(names) % count:
        raise CalibrationError(
            f"{option('arrays')} must name one array for each of {count} inputs."
        )
    return [names[start : start + count] for start in range(0, len(names), count)]


def _for_one_input(shapes: Shapes, origin: str, reading: Reading) -> list[str]:
    form = reading.form
    if form.names and form.names[0] in shapes:
        return [form.names[0]]
    arrays = [name for name, shape in shapes.items() if shape] or list(shapes)
    candidates = [name for name in arrays if len(arrays) == 1 or not is_never_a_sample(name)]
    if not candidates:
        raise CalibrationError(
            f"{origin} holds only targets and statistics, to judge by their names: "
            f"{listed(shapes)}. Name the model's input with {option('arrays')}."
        )
    usual = [name for name in candidates if role_of(name) is Role.INPUT]
    own = [name for name in candidates if form.names and name.lower() == form.names[0].lower()]
    for group in (own, usual, candidates):
        if best := max((form.fits(shapes[name], 0) for name in group), default=None):
            taken = [name for name in group if form.fits(shapes[name], 0) == best]
            break
    else:
        return (usual or candidates)[:1]  # Reading it says why it does not fit.
    is_one_series = all(map(is_numbered, taken)) or len(set(map(meaning_of, taken))) == 1
    if not is_one_series or (usual and group is candidates):
        reading.warn_once(
            "arrays",
            f"{origin} holds the arrays {listed(shapes)}. Taken as samples, because the shape "
            f"fits: {listed(taken)}. To pick one, use {option('arrays')}.",
        )
    return taken


def _for_several_inputs(shapes: Shapes, origin: str, reading: Reading) -> list[str]:
    form = reading.form
    matched = [_find(name, shapes) for name in form.names] or [None] * len(form.specs)
    free = [name for name in shapes if name not in matched]
    taken, is_guess = [], False
    for index, name in enumerate(matched):
        if name is None:
            fitting = [each for each in free if form.fits(shapes[each], index)]
            likely = [each for each in fitting if not is_never_a_sample(each)]
            name = (likely or fitting or free)[0]
            free.remove(name)
            is_guess |= bool(fitting) and len(likely) != 1 and not is_numbered(name)
        taken.append(name)
    if is_guess:
        reading.warn_once(
            "arrays",
            f"{origin} holds the arrays {listed(shapes)}, and the model's inputs are taken from "
            f"{listed(taken)}, in this order. To choose others, name them like the parameters of "
            f"forward, or use {option('arrays')}.",
        )
    return taken
