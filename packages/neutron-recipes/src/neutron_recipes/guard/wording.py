"""Says what the guard did, and what is left to do."""

from collections.abc import Iterable, Iterator

from neutron_recipes.data.reading import counted, listed
from neutron_recipes.guard.mending import AS_PTQ, WITHOUT_WILD
from neutron_recipes.search.places import Price
from neutron_recipes.search.search import Choice

TO_MEND_IT = "To mend it, export with accuracy_guard and without keep_old_bytes."
PTQ_REMEDY = (
    "Check the calibration data, and verify the program. Name that layer in keep_float "
    "(--keep-float), or let tune (--tune) find a remedy."
)
QAT_REMEDY = (
    "QAT's ranges are slow averages of each batch's extremes: train for more steps on larger "
    "batches, use a PTQ recipe, or name that layer in keep_float (--keep-float)."
)
TO_EXPORT_ANYWAY = (
    "To get the program as it is, set accuracy_guard=False (--no-accuracy-guard), or "
    "NEUTRON_KEEP_OLD_BYTES=1 for the old functions."
)


def steps_of(choice: Choice, wild_count: int) -> Iterator[str]:
    """Each completes the words "The guard"."""
    for name, value in choice.options.items():
        if name == AS_PTQ:
            yield "took ranges that fit all of the data, as PTQ does, in place of QAT's averages"
        elif name == WITHOUT_WILD:
            yield f"calibrated without {counted(wild_count, 'sample')} with wild values"
        else:
            yield f"set {name}={value!r}"
    free = [place.name for place in choice.places if place.price == Price.NONE]
    if inputs := [name for name in free if name.startswith("input ")]:
        yield f"left {listed(inputs)} unrounded"
    if operands := [name for name in free if name not in inputs]:
        yield f"gave {listed(operands)} a range of its own"
    if floats := dict.fromkeys(each.name for each in choice.places if each.price > Price.NONE):
        yield f"kept {listed(floats)} float"


def tried(choices: Iterable[Choice], wild_count: int) -> str:
    steps = dict.fromkeys(step for choice in choices for step in steps_of(choice, wild_count))
    if not steps:
        return "Simulation shows that neither other ranges nor float layers would help."
    return f"In its trials, the guard {'; '.join(steps)}."
