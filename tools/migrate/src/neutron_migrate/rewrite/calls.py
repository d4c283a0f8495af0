"""Rewrites a call of an old function. Without a style, the call stays on one line."""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import replace

from neutron_migrate.analysis.arguments import Argument
from neutron_migrate.analysis.expressions import is_path_or_none
from neutron_migrate.analysis.recipe_call import PARAMETERS, RecipeCall
from neutron_migrate.model import api
from neutron_migrate.text.concrete import read_call
from neutron_migrate.text.edits import Draft, Edit
from neutron_migrate.text.layout import Item, Listing, Style, render
from neutron_migrate.text.source import Source

_BINDS_LOOSER_THAN_OR = ast.IfExp | ast.Lambda | ast.NamedExpr


def to_recipe(
    call: ast.Call,
    function: str,
    plan: RecipeCall,
    local: Mapping[str, str],
    draft: Draft,
    style: Style | None,
) -> Edit:
    """`local` says what the names of neutron_recipes are called here."""
    old = read_call(call, draft)
    recipe_type = local["NXPRecipeType"]
    flags = [_item(old, flag, flag.parameter) for flag in plan.parts["recipe_type"]]
    config = [
        _config_item(old, argument, is_first=not position)
        for position, argument in enumerate(plan.parts["config"])
    ]
    model_keyword = "" if next(iter(plan.parts)) == "model" else "model"
    items = {
        "model": _item(old, plan.parts["model"][0], model_keyword),
        "recipe_type": Item(
            f"{recipe_type}.{plan.member}"
            if plan.member
            else Listing(f"{recipe_type}.from_flags", flags)
        ),
        "config": Item(Listing(local["NeutronRecipeConfig"], config)),
    }
    by_keyword = False
    for name, usual in zip(plan.parts, PARAMETERS, strict=True):
        by_keyword = by_keyword or name != usual
        items[name].keyword = name if by_keyword else ""

    kept = [argument for part in plan.parts.values() for argument in part]
    for index, orphan in _orphans(old, kept).items():
        items["recipe_type" if index in plan.flag_indexes else "config"].adopt_comments(orphan)
    new = replace(old, head=local[api.SUCCESSORS[function]], items=[items[n] for n in plan.parts])
    suffix = ".get_executorch_program_manager()" if function == api.EXECUTORCH else ""
    return _write(call, new, suffix, draft.source, style)


def to_current_signature(
    call: ast.Call, function: str, arguments: list[Argument], draft: Draft, style: Style | None
) -> Edit:
    """Name the arguments that today's function, in neutron_legacy, has in another place."""
    old = read_call(call, draft)
    items = []
    by_keyword = False
    for argument, usual in zip(arguments, api.CURRENT[function], strict=False):
        was_keyword = argument.index >= len(call.args)
        by_keyword = by_keyword or was_keyword or argument.parameter != usual
        items.append(_item(old, argument, argument.parameter if by_keyword else ""))
    for orphan in _orphans(old, arguments).values():
        items[-1].adopt_comments(orphan)
    return _write(call, replace(old, items=items), "", draft.source, style)


def _item(old: Listing, argument: Argument, keyword: str = "") -> Item:
    item = replace(old.items[argument.index], keyword=keyword)
    if keyword and isinstance(argument.value, ast.NamedExpr):
        item.value = _bracketed(old.items[argument.index])
    return item


def _config_item(old: Listing, argument: Argument, *, is_first: bool) -> Item:
    name, value = argument.parameter, argument.value
    if name == "dataset_dir":
        item = _item(old, argument, "calibration_data")
        if not is_path_or_none(value):
            is_loose = isinstance(value, _BINDS_LOOSER_THAN_OR)
            text = _bracketed(old.items[argument.index]) if is_loose else item.value
            item.value = f"{text} or None"
        return item
    item = _item(old, argument, "" if is_first and name == "input_spec" else name)
    if name in api.BOOLEAN_PARAMETERS and item.value == "None":
        item.value = "False"
    return item


def _bracketed(item: Item) -> str:
    return str(item.value) if item.has_brackets else f"({item.value})"


def _orphans(old: Listing, kept: Iterable[Argument]) -> dict[int, Item]:
    """The arguments that the new call does without."""
    indexes = {argument.index for argument in kept}
    return {index: item for index, item in enumerate(old.items) if index not in indexes}


def _write(call: ast.Call, new: Listing, suffix: str, source: Source, style: Style | None) -> Edit:
    start, end = source.span(call)
    if style:
        after = suffix + source.after(end)
        text = render(new, style, source.indentation(start), source.before(start), after)
    else:
        text = str(new.flat())
    return Edit(start, end, text + suffix)
