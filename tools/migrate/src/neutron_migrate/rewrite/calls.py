"""Rewrites a call of an old function."""

import ast
from collections.abc import Callable
from dataclasses import replace

from neutron_migrate import api
from neutron_migrate.arguments import Argument
from neutron_migrate.concrete import read_call
from neutron_migrate.expressions import is_path_or_none
from neutron_migrate.layout import Item, Listing, Style, render
from neutron_migrate.recipe_call import PARAMETERS, RecipeCall
from neutron_migrate.source import Source

_BINDS_LOOSER_THAN_OR = ast.IfExp | ast.Lambda | ast.NamedExpr


class CallWriter:
    def __init__(self, call: ast.Call, source: Source, style: Style | None) -> None:
        """Without a style, the call stays on one line, as it must in an f-string."""
        self._call = call
        self._source = source
        self._style = style
        self._old = read_call(call, source)

    def to_recipe(self, function: str, plan: RecipeCall, local: Callable[[str], str]) -> None:
        """`local` imports a name from neutron_recipes, and says what it is called here."""
        recipe_type = local("NXPRecipeType")
        flags = [self._item(flag, flag.parameter) for flag in plan.parts["recipe_type"]]
        config = [
            self._config_item(argument, is_first=not position)
            for position, argument in enumerate(plan.parts["config"])
        ]
        model_keyword = "" if next(iter(plan.parts)) == "model" else "model"
        items = {
            "model": self._item(plan.parts["model"][0], model_keyword),
            "recipe_type": Item(
                f"{recipe_type}.{plan.member}"
                if plan.member
                else Listing(f"{recipe_type}.from_flags", flags)
            ),
            "config": Item(Listing(local("NeutronRecipeConfig"), config)),
        }
        by_keyword = False
        for name, usual in zip(plan.parts, PARAMETERS, strict=True):
            by_keyword = by_keyword or name != usual
            items[name].keyword = name if by_keyword else ""

        kept = [argument for part in plan.parts.values() for argument in part]
        for index, orphan in self._orphans(kept).items():
            is_flag = index in plan.flag_indexes
            items["recipe_type" if is_flag else "config"].adopt_comments(orphan)
        new = replace(
            self._old,
            head=local(api.SUCCESSORS[function]),
            items=[items[name] for name in plan.parts],
        )
        self._write(new, ".get_executorch_program_manager()" if function == api.EXECUTORCH else "")

    def to_current_signature(self, function: str, arguments: list[Argument]) -> None:
        """Name the arguments that today's function, in neutron_legacy, has in another place."""
        items = []
        by_keyword = False
        for argument, usual in zip(arguments, api.CURRENT[function], strict=False):
            was_keyword = argument.index >= len(self._call.args)
            by_keyword = by_keyword or was_keyword or argument.parameter != usual
            items.append(self._item(argument, argument.parameter if by_keyword else ""))
        for orphan in self._orphans(arguments).values():
            items[-1].adopt_comments(orphan)
        self._write(replace(self._old, items=items), "")

    def _item(self, argument: Argument, keyword: str = "") -> Item:
        item = replace(self._old.items[argument.index], keyword=keyword)
        if keyword and isinstance(argument.value, ast.NamedExpr):
            item.value = self._bracketed(argument)
        return item

    def _config_item(self, argument: Argument, *, is_first: bool) -> Item:
        name, value = argument.parameter, argument.value
        if name == "dataset_dir":
            item = self._item(argument, "calibration_data")
            if not is_path_or_none(value):
                is_loose = isinstance(value, _BINDS_LOOSER_THAN_OR)
                item.value = f"{self._bracketed(argument) if is_loose else item.value} or None"
            return item
        item = self._item(argument, "" if is_first and name == "input_spec" else name)
        if name in api.BOOLEAN_PARAMETERS and item.value == "None":
            item.value = "False"
        return item

    def _bracketed(self, argument: Argument) -> str:
        text = str(self._old.items[argument.index].value)
        is_bare = text == self._source.edited(*self._source.span(argument.value))
        return f"({text})" if is_bare else text

    def _orphans(self, kept: list[Argument]) -> dict[int, Item]:
        """The arguments that the new call does without."""
        indexes = {argument.index for argument in kept}
        return {i: item for i, item in enumerate(self._old.items) if i not in indexes}

    def _write(self, listing: Listing, suffix: str) -> None:
        source = self._source
        start, end = source.span(self._call)
        if self._style:
            after = suffix + source.after(end)
            text = render(
                listing, self._style, source.indentation(start), source.before(start), after
            )
        else:
            text = str(listing.flat())
        source.replace(start, end, text + suffix)
