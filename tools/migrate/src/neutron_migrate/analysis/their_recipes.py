"""Finds code that works with ExecuTorch 1.6's own recipes, and would not with ours."""

import ast
from collections.abc import Iterator

from neutron_migrate.analysis.facts import Facts, Remark
from neutron_migrate.analysis.references import last_name
from neutron_migrate.analysis.scopes import Scopes
from neutron_migrate.analysis.values import (
    argument,
    callee,
    certain_value,
    evident_specs,
    evident_tensors,
    items,
    likely_value,
)
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code
from neutron_migrate.text.source import Fragment, Located

_Obstacles = Iterator[tuple[Located, str]]
_OTHER_OWNERS = ("args", "cls", "quantization_recipe", "self")


def find_obstacles(facts: Facts) -> list[Remark]:
    rules = (_subclasses, _changed_configs, _backend_names, _untrue_specs)
    return [
        Remark(place, Code.RECIPES_DIFFER, message)
        for rule in rules
        for place, message in rule(facts)
        if not facts.pragmas.cover(place)
    ]


def _subclasses(facts: Facts) -> _Obstacles:
    for reference in facts.usage.references:
        place = reference.place
        if isinstance(place, Fragment) or reference.symbol not in api.RECIPE_NAMES:
            continue
        if isinstance(facts.scopes.parents[place], ast.ClassDef):
            yield place, f"a class builds on `{reference.symbol}`, and ours differs inside"


def _changed_configs(facts: Facts) -> _Obstacles:
    scopes = facts.scopes
    for node in scopes.parents:
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            is_field = node.attr in api.CONFIG_FIELDS and last_name(node.value) not in _OTHER_OWNERS
            if is_field or _is_config(node.value, scopes):
                yield (
                    node,
                    f"`{node.attr}` is assigned, but our config is frozen: use dataclasses.replace",
                )
    for call in scopes.calls:
        if last_name(call.func) == "setattr" and call.args and _is_config(call.args[0], scopes):
            yield call, "a field is assigned, but our config is frozen: use dataclasses.replace"


def _is_config(expression: ast.expr, scopes: Scopes) -> bool:
    return callee(likely_value(expression, scopes), scopes) == "NeutronRecipeConfig"


def _backend_names(facts: Facts) -> _Obstacles:
    message = (
        'the backend is called "nxp", but ours is "neutron": use NXPRecipeType.get_backend_name()'
    )
    for node, text, _ in facts.scopes.strings:
        calls = (n for n in facts.scopes.ancestors(node) if isinstance(n, ast.Call))
        if text == "nxp" and any("recipe_registry" in ast.unparse(call.func) for call in calls):
            yield node, message
    for reference in facts.usage.references:
        if reference.symbol == "NXP_BACKEND" and not isinstance(reference.place, Fragment):
            yield reference.place, message


def _untrue_specs(facts: Facts) -> _Obstacles:
    """Theirs never reads `input_spec`, so any value will do there."""
    scopes = facts.scopes
    for call in scopes.calls:
        name = callee(call, scopes)
        if name == "NeutronRecipeConfig":
            spec = argument(call, 0, "input_spec")
            if spec and ast.unparse(spec) in ("()", "[]", "None"):
                yield spec, "`input_spec` is empty, but ours must describe the inputs"
        elif name in ("export", "ExportSession") and (spec := _spec_of_export(call, scopes)):
            samples = items(argument(call, 1, "example_inputs"), scopes)
            real = evident_tensors(samples[0], scopes) if samples else None
            if real and evident_specs(spec, scopes) not in (None, real):
                shown = ", ".join(map(str, real))
                yield spec, f"ours reads `input_spec`, and the example inputs need [{shown}]"


def _spec_of_export(call: ast.Call, scopes: Scopes) -> ast.expr | None:
    recipe = argument(call, 2, "export_recipe")
    config = recipe and argument(certain_value(recipe, scopes), None, "neutron_recipe_config")
    config = config and certain_value(config, scopes)
    is_config = config and callee(config, scopes) == "NeutronRecipeConfig"
    return argument(config, 0, "input_spec") if is_config else None
