"""What has to stay ExecuTorch's together: input specs, and the parts of its own recipes.

ExecuTorch tests these with isinstance, so it refuses our namesakes.
"""

import ast
from collections.abc import Collection, Iterator, Sequence

from neutron_migrate.analysis.facts import Facts, Remark
from neutron_migrate.analysis.mocks import quantization_spies
from neutron_migrate.analysis.plan import Plan, leave
from neutron_migrate.analysis.references import Form, OldImport, Reference, last_name
from neutron_migrate.analysis.their_recipes import find_obstacles
from neutron_migrate.analysis.values import callee, certain_value, local_function
from neutron_migrate.analysis.verdicts import Action
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code
from neutron_migrate.model.traits import Traits

_SPEC_NAMES = frozenset({*api.SPEC_PRODUCERS, *api.SPEC_CONSUMERS})


def bind_together(plan: Plan, facts: Facts) -> tuple[Plan, Traits]:
    """The traits tell only of this file's own reasons, whatever other files hold back in it."""
    options = facts.options
    obstacles = find_obstacles(facts) if options.from_their_recipes else []
    traits = _traits(plan, facts, obstacles)
    recipes_held = options.recipes_held
    if traits.uses_their_recipes:
        plan = leave(plan, facts, remarks=obstacles)
        if traits.keeps_their_recipes:
            recipes_held = f"this file {traits.keeps_their_recipes}"
        if recipes_held:
            plan = _hold_recipes(plan, facts, None if obstacles else recipes_held)

    specs_held = f"this file {traits.keeps_specs}" if traits.keeps_specs else options.specs_held
    if recipes_held and not options.from_their_recipes:
        # One note covers all that stays with their recipes, which should stay whole.
        names = api.RECIPE_HELPERS if traits.uses_their_recipes else api.SPEC_PRODUCERS
        plan = leave(plan, facts, *_moving(plan, facts, names))
        return _hold_callbacks(plan, facts, recipes_held), traits
    if reason := specs_held or recipes_held:
        plan = _hold_callbacks(_hold_specs(plan, facts, reason), facts, reason)
    return plan, traits


def _traits(plan: Plan, facts: Facts, obstacles: Sequence[Remark]) -> Traits:
    imports = [old for old in facts.usage.imports.values() if old.form is not Form.PACKAGE]
    modules = {old.module for old in imports} | {r.module for r in plan.verdicts} | plan.unfollowed
    return Traits(
        binds=frozenset().union(*(old.names for old in imports if _may_vanish(old, facts))),
        uses=frozenset((r.module, r.symbol) for r in plan.verdicts if r.symbol),
        mocks=plan.mocks,
        stars_old_module=any(old.supplies_other_names for old in imports),
        spies_on_quantization=bool(quantization_spies(facts)),
        moves_specs=any(_moving(plan, facts, api.SPEC_PRODUCERS)) or bool(_callbacks(plan, facts)),
        keeps_specs=next(_reasons_to_keep_specs(plan, facts), None),
        uses_their_recipes=not modules.isdisjoint(api.THEIR_MODULES),
        keeps_their_recipes=next(_reasons_to_keep_recipes(plan, facts, obstacles), None),
    )


def _may_vanish(old: OldImport, facts: Facts) -> bool:
    """A helper keeps its name when it moves, so it does not matter who imports that."""
    return old.scope is facts.scopes.module and (not old.symbol or old.symbol in api.SUCCESSORS)


def _left(plan: Plan, facts: Facts) -> Iterator[tuple[str, str | None]]:
    """What stays in use, each name after its module. None stands for any name."""
    mocked = {module for module, _ in plan.mocks}
    for reference, verdict in plan.verdicts.items():
        if verdict.action is Action.LEAVE and (reference.symbol or reference.module not in mocked):
            yield reference.module, reference.symbol
    for old in facts.usage.imports.values():
        if old in plan.staying and old.form is not Form.PACKAGE and not old.references:
            yield old.module, old.symbol
    yield from ((module, None) for module in sorted(plan.unfollowed))


def _reasons_to_keep_specs(plan: Plan, facts: Facts) -> Iterator[str]:
    for module, name in _left(plan, facts):
        if module != api.LEGACY and (name in _SPEC_NAMES if name else module == api.PIPELINE):
            yield f"still uses ExecuTorch's `{name or api.PIPELINE_BASENAME}`"
    if not facts.options.is_in_executorch_tests:
        for statement, _ in facts.scopes.imports:
            for alias in statement.names:
                path = f"{getattr(statement, 'module', '')}.{alias.name}.".lstrip(".")
                for module in filter(path.startswith, api.SPEC_CONSUMING_MODULES):
                    yield f"uses ExecuTorch's `{module.split('.')[-2]}`, which refuses our specs"


def _reasons_to_keep_recipes(
    plan: Plan, facts: Facts, obstacles: Sequence[Remark]
) -> Iterator[str]:
    for obstacle in obstacles:
        yield f"does what ours refuse ({obstacle.message})"
    for module, name in _left(plan, facts):
        if module in api.THEIR_MODULES and (name is None or name in api.RECIPE_NAMES):
            yield f"still uses ExecuTorch's `{name or module}`"


def _moving(
    plan: Plan, facts: Facts, names: Collection[str]
) -> tuple[list[Reference], list[OldImport]]:
    """The uses and imports through which one of these names of ExecuTorch's would become ours."""
    references = [
        reference
        for reference, verdict in plan.verdicts.items()
        if reference.module != api.LEGACY
        and reference.symbol in names
        and verdict.action is Action.MOVE
    ]
    imports = [
        old
        for old in facts.usage.imports.values()
        if old.module != api.LEGACY
        and old not in plan.staying
        and (old.symbol in names if old.symbol else _exports_any(old, plan, names))
    ]
    return references, imports


def _exports_any(old: OldImport, plan: Plan, names: Collection[str]) -> bool:
    return old in plan.exported and not api.OLD_MODULES[old.module].isdisjoint(names)


def _hold(plan: Plan, facts: Facts, names: Collection[str], code: Code, reason: str | None) -> Plan:
    references, imports = _moving(plan, facts, names)
    held = {old: old.symbol for old in imports} | {r.imports[0]: r.symbol for r in references}
    remarks = (
        Remark(old.alias, code, f"`{name or old.alias.name}` stays ExecuTorch's, because {reason}")
        for old, name in held.items()
        if reason
    )
    return leave(plan, facts, references, imports, remarks)


def _hold_recipes(plan: Plan, facts: Facts, reason: str | None) -> Plan:
    return _hold(plan, facts, api.RECIPE_NAMES, Code.RECIPES_HELD_BACK, reason)


def _hold_specs(plan: Plan, facts: Facts, reason: str) -> Plan:
    return _hold(plan, facts, api.SPEC_PRODUCERS, Code.SPEC_HELD_BACK, reason)


def _hold_callbacks(plan: Plan, facts: Facts, reason: str) -> Plan:
    calls = _callbacks(plan, facts)
    message = (
        f"the call stays: its get_calibration_inputs_fn would be given our specs, and {reason}"
    )
    return leave(
        plan, facts, calls, remarks=(Remark(c.place, Code.SPEC_HELD_BACK, message) for c in calls)
    )


def _callbacks(plan: Plan, facts: Facts) -> list[Reference]:
    """Calls that hand specs to a function of the user's, which may pass them on."""
    return [
        reference
        for reference, verdict in plan.verdicts.items()
        if reference.module == api.PIPELINE
        and any(
            given.parameter == "get_calibration_inputs_fn" and _may_pass_on(given.value, facts)
            for given in verdict.arguments
        )
    ]


def _may_pass_on(function: ast.expr, facts: Facts) -> bool:
    value = certain_value(function, facts.scopes)
    if (
        isinstance(value, ast.Constant)
        or (callee(value, facts.scopes) or last_name(value)) in api.RECIPE_HELPERS
    ):
        return False
    body = value if isinstance(value, ast.Lambda) else local_function(value, facts.scopes)
    if body is None:
        return True
    parameters = {node.arg for node in ast.walk(body.args) if isinstance(node, ast.arg)}
    return any(
        last_name(node) == "isinstance"
        or (
            last_name(node) in parameters
            and isinstance(facts.scopes.parents[node], ast.Call | ast.keyword)
        )
        for node in ast.walk(body)
    )
