"""Decides what the new call passes, and in which order."""

import ast
from dataclasses import dataclass
from itertools import combinations, permutations

from neutron_migrate.analysis.arguments import Argument
from neutron_migrate.analysis.expressions import Effect, can_swap, effect_of, is_path
from neutron_migrate.analysis.references import last_name
from neutron_migrate.analysis.scopes import Scopes
from neutron_migrate.analysis.values import callee, local_function
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Refusal

PARAMETERS = ("model", "recipe_type", "config")
_POSITIONAL_FIELDS = ("input_spec", api.ELLIPSIS)
_FLAG_DEFAULTS = {"use_qat": False, "delegate_to_npu": True}


@dataclass(frozen=True)
class RecipeCall:
    parts: dict[str, list[Argument]]
    """For each new parameter, in the order to write them, the arguments that go into it."""
    member: str | None
    """The NXPRecipeType, unless it is chosen at run time."""
    flag_indexes: frozenset[int]
    """Of the arguments that choose the recipe type, whether or not they are still passed."""
    calibrates_on_noise: bool
    allows_noise: bool
    """It is not evident that the call has data, so it needs `random_calibration` to run always."""


def plan_recipe_call(arguments: list[Argument], scopes: Scopes) -> RecipeCall:
    effects = {argument: effect_of(argument.value, scopes.rebindable) for argument in arguments}
    flags: dict[str, bool | None] = dict(_FLAG_DEFAULTS)
    for argument in arguments:
        if argument.parameter in flags:
            value = argument.value
            flags[argument.parameter] = (
                bool(value.value) if isinstance(value, ast.Constant) else None
            )
    use_qat, delegate = flags.values()
    member = None
    if None not in flags.values():
        member = f"INT8_{'QAT' if use_qat else 'PTQ'}_{'NEUTRON' if delegate else 'NO_DELEGATE'}"

    parts: dict[str, list[Argument]] = {name: [] for name in PARAMETERS}
    for argument in arguments:
        name = argument.parameter
        if name == "model":
            parts["model"].append(argument)
        elif name in flags:
            if not member and flags[name] != _FLAG_DEFAULTS[name]:
                parts["recipe_type"].append(argument)
        elif not _means_not_given(argument, use_qat, effects[argument], scopes):
            parts["config"].append(argument)

    given = {argument.parameter: argument.value for argument in parts["config"]}
    calibration = given.get("dataset_dir") or given.get("get_calibration_inputs_fn")
    is_random = calibration is None or last_name(calibration) == api.RANDOM_INPUTS
    may_have_data = api.ELLIPSIS in given or ("train_fn" in given and use_qat is not False)
    has_data = (
        # In a document, `...` may stand for the data.
        any(getattr(value, "value", None) is Ellipsis for value in given.values())
        or ("dataset_dir" in given and is_path(given["dataset_dir"]))
        or _is_users_function(given.get("get_calibration_inputs_fn"), scopes)
        or (use_qat and _is_users_function(given.get("train_fn"), scopes))
    )
    flag_indexes = frozenset(a.index for a in arguments if a.parameter in flags)
    return RecipeCall(
        _order(parts, effects),
        member,
        flag_indexes,
        calibrates_on_noise=is_random and not may_have_data,
        allows_noise=not has_data,
    )


def _is_users_function(value: ast.expr | None, scopes: Scopes) -> bool:
    """Evidently neither None nor the old default."""
    return value is not None and (
        isinstance(value, ast.Lambda)
        or local_function(value, scopes) is not None
        or callee(value, scopes) == "get_calibration_inputs_fn_from_dataset_dir"
    )


def _means_not_given(
    argument: Argument, use_qat: bool | None, effect: Effect, scopes: Scopes
) -> bool:
    name, value = argument.parameter, argument.value
    if name == "train_fn" and use_qat is False and effect is Effect.NONE:
        # A longer expression may hold comments.
        return value.lineno == value.end_lineno and not _may_be_a_last_use(value, scopes)
    if not isinstance(value, ast.Constant):
        return False
    if name in ("dataset_dir", "train_fn"):
        return not value.value
    return value.value is None and name not in (*api.BOOLEAN_PARAMETERS, "input_spec", "target")


def _may_be_a_last_use(value: ast.expr, scopes: Scopes) -> bool:
    """Linters object to an import or a variable that nothing reads."""
    return any(
        isinstance(binding.node, ast.alias | ast.Name)
        for name in ast.walk(value)
        if isinstance(name, ast.Name) and name in scopes.uses
        for binding in scopes.resolve(name.id, None, scopes.uses[name])
    )


def _order(
    parts: dict[str, list[Argument]], effects: dict[Argument, Effect]
) -> dict[str, list[Argument]]:
    """The most natural order in which no argument can see another's side effect differently."""
    spec_first = sorted(
        parts["config"], key=lambda argument: argument.parameter not in _POSITIONAL_FIELDS
    )
    for names in permutations(PARAMETERS):
        for config in (spec_first, parts["config"]):
            ordered = {name: config if name == "config" else parts[name] for name in names}
            sequence = [argument for part in ordered.values() for argument in part]
            if all(
                first.index < second.index or can_swap(effects[first], effects[second])
                for first, second in combinations(sequence, 2)
            ):
                return ordered
    message = "a recipe call would evaluate arguments with side effects in another order"
    raise Refusal(Code.EVALUATION_ORDER, message)
