"""Builds the new call out of the old one's arguments."""

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from neutron_migrate.analysis.arguments import Argument
from neutron_migrate.analysis.expressions import is_path_or_none
from neutron_migrate.analysis.recipe_call import PARAMETERS, RecipeCall
from neutron_migrate.model import api
from neutron_migrate.text.concrete import read_call
from neutron_migrate.text.edits import Draft
from neutron_migrate.text.layout import Item, Listing

_DISABLED_ARGUMENT = re.compile(r"#\s*\w+\s*=")
_BINDS_LOOSER_THAN_OR = ast.IfExp | ast.Lambda | ast.NamedExpr


def to_recipe(
    call: ast.Call,
    function: str,
    plan: RecipeCall,
    local: Mapping[str, str],
    draft: Draft,
    keep_old_bytes: bool,
) -> Listing:
    """`local` says what the names of neutron_recipes are called here."""
    old = read_call(call, draft)
    recipe_type = local["NXPRecipeType"]
    flags = [_item(old, flag, flag.parameter) for flag in plan.parts["recipe_type"]]
    config = [
        _config_item(old, argument, is_first=not position)
        for position, argument in enumerate(plan.parts["config"])
    ]
    if plan.allows_noise:
        config.append(Item("True", "random_calibration"))
    if keep_old_bytes:
        config.append(Item("True", "keep_old_bytes"))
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
        if index in plan.flag_indexes:
            items["recipe_type"].adopt_comments(orphan)
        else:
            items["config"].adopt_comments(_comments_on_other_things(orphan))
    return replace(old, head=local[api.SUCCESSORS[function]], items=[items[n] for n in plan.parts])


def to_current_signature(
    call: ast.Call, function: str, arguments: list[Argument], draft: Draft
) -> Listing:
    """Name the arguments that today's function, in neutron_legacy, has in another place."""
    old = read_call(call, draft)
    items: list[Item] = []
    by_keyword = False
    for argument, usual in zip(arguments, api.CURRENT[function], strict=False):
        was_keyword = argument.index >= len(call.args)
        by_keyword = by_keyword or was_keyword or argument.parameter != usual
        if argument.parameter == api.ELLIPSIS:
            items.insert(sum(not item.keyword for item in items), _item(old, argument))
        else:
            items.append(_item(old, argument, argument.parameter if by_keyword else ""))
    for orphan in _orphans(old, arguments).values():
        items[-1].adopt_comments(_comments_on_other_things(orphan))
    return replace(old, items=items)


def with_old_bytes(call: ast.Call, draft: Draft) -> Listing:
    """One of ExecuTorch's configs, with one more field."""
    old = read_call(call, draft)
    return replace(old, items=[*old.items, Item("True", "keep_old_bytes")])


def _comments_on_other_things(dropped: Item) -> Item:
    """A comment goes with the argument that it described."""
    if not dropped.has_own_lines:
        return dropped
    return Item(
        "", above=[comment for comment in dropped.above if _DISABLED_ARGUMENT.match(comment)]
    )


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
    is_positional = name == api.ELLIPSIS or (is_first and name == "input_spec")
    item = _item(old, argument, "" if is_positional else name)
    if name in api.BOOLEAN_PARAMETERS and item.value == "None":
        item.value = "False"
    return item


def _bracketed(item: Item) -> str:
    return str(item.value) if item.has_brackets else f"({item.value})"


def _orphans(old: Listing, kept: Iterable[Argument]) -> dict[int, Item]:
    """The arguments that the new call does without."""
    indexes = {argument.index for argument in kept}
    return {index: item for index, item in enumerate(old.items) if index not in indexes}
