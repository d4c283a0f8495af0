"""Chooses the names under which the new API is imported."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count

from neutron_migrate import api
from neutron_migrate.references import DOTTED_NAME, Fragment
from neutron_migrate.scopes import Scopes


@dataclass(frozen=True)
class NewImport:
    module: str
    name: str | None
    """None imports the module itself."""
    local: str

    @property
    def text(self) -> str:
        name = self.name or self.module
        return name if name == self.local else f"{name} as {self.local}"


def new_home(symbol: str, to: str) -> tuple[str, str]:
    if to == "recipes" and symbol in api.RECIPE_HELPERS:
        return api.RECIPES, api.RECIPE_HELPERS[symbol]
    return api.LEGACY, symbol


class Names:
    """A name is free if nothing in the file, in any scope, means something else by it."""

    def __init__(
        self, scopes: Scopes, fragments: Sequence[Fragment], moving: dict[ast.AST, tuple[str, str]]
    ) -> None:
        """`moving` holds the old imports that keep their name, with where each ends up."""
        self._scopes = scopes
        self._moving = moving
        self._used = {name.id for name, _ in scopes.uses}
        for fragment in fragments:
            self._used.update(n.partition(".")[0] for n in DOTTED_NAME.findall(fragment.text))

    def choose(self, module: str, name: str | None) -> NewImport:
        wanted = name or module
        prefix = "neutron_" if name else "the_"
        alias = f"Recipe{wanted}" if wanted[0].isupper() else prefix + wanted
        candidates = chain([wanted, alias], (f"{alias}{number}" for number in count(2)))
        return NewImport(module, name, next(c for c in candidates if self._free(c, module, name)))

    def _free(self, local: str, module: str, name: str | None) -> bool:
        if binders := self._scopes.binders.get(local):
            return all(self._meaning(binder) == (module, name) for binder in binders)
        return local not in self._used

    def _meaning(self, binder: ast.AST) -> tuple[str | None, str | None] | None:
        if binder in self._moving or not isinstance(binder, ast.alias):
            return self._moving.get(binder)
        statement = self._scopes.parents[binder]
        if isinstance(statement, ast.ImportFrom):
            return None if statement.level else (statement.module, binder.name)
        return binder.name, None
