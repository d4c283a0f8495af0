"""Chooses the names under which the new API is imported."""

import ast
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, count

from neutron_migrate.analysis.facts import Facts
from neutron_migrate.analysis.plan import Plan
from neutron_migrate.analysis.references import DOTTED_NAME
from neutron_migrate.analysis.scopes import Scope
from neutron_migrate.model import api


@dataclass(frozen=True)
class NewImport:
    module: str
    name: str | None
    """None imports the module itself."""
    local: str
    is_re_export: bool = field(default=False, compare=False)
    """Written `name as name`, which type checkers take as the mark of one."""

    @property
    def text(self) -> str:
        name = self.name or self.module
        return name if name == self.local and not self.is_re_export else f"{name} as {self.local}"


class Names:
    """A name is free if nothing in the file, in any scope, means something else by it.

    A star import joins the namespaces of two files, so at module level theirs count too.
    """

    def __init__(self, facts: Facts, plan: Plan) -> None:
        self._scopes = scopes = facts.scopes
        self._taken = facts.options.names_taken
        self._moving: dict[ast.AST, tuple[str, str]] = {
            old.alias: api.new_home(old.symbol, facts.options.to)
            for old in facts.usage.imports.values()
            if old.symbol and old not in plan.staying
        }
        """The old imports that keep their name, with where each ends up."""
        self._meanings = cache(self._meanings_of)
        self._users: dict[str, set[Scope]] = defaultdict(set)
        for name, scope in scopes.uses.items():
            self._users[name.id].add(scope)
        for fragment in facts.fragments:
            for dotted in DOTTED_NAME.findall(fragment.text):
                self._users[dotted.partition(".")[0]].add(scopes.module)

    def choose(self, module: str, name: str | None, scopes: Sequence[Scope]) -> NewImport:
        """`scopes` are those that the import will stand in."""
        wanted = name or module
        prefix = "neutron_" if name else "the_"
        alias = f"Recipe{wanted}" if wanted[0].isupper() else prefix + wanted
        candidates = chain([wanted, alias], (f"{alias}{number}" for number in count(2)))
        imports = (NewImport(module, name, local) for local in candidates)
        return next(new for new in imports if self._is_free(new, scopes))

    def _is_free(self, new: NewImport, scopes: Sequence[Scope]) -> bool:
        if new.local in self._taken and self._scopes.module in scopes:
            return False
        meanings = self._meanings(new.local)
        if not meanings:
            return not self._users[new.local]
        means_the_same = meanings == {(new.module, new.name)}
        return means_the_same and not any(self._would_hide(new.local, s) for s in scopes)

    def _would_hide(self, name: str, scope: Scope) -> bool:
        """An import in a function hides the outer name in all of it, even above the import."""
        if scope is self._scopes.module or name in scope.bindings:
            return False
        return any(
            scope is user or scope.node in self._scopes.ancestors(user.node)
            for user in self._users[name]
        )

    def _meanings_of(self, name: str) -> set[tuple[str | None, str | None] | None]:
        return {self._meaning(binder) for binder in self._scopes.binders.get(name, ())}

    def _meaning(self, binder: ast.AST) -> tuple[str | None, str | None] | None:
        if binder in self._moving or not isinstance(binder, ast.alias):
            return self._moving.get(binder)
        statement = self._scopes.parents[binder]
        if isinstance(statement, ast.ImportFrom):
            return None if statement.level else (statement.module, binder.name)
        return binder.name, None
