"""Rewrites import statements in place, so that guards and ordering keep their effect."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from neutron_migrate import api
from neutron_migrate.concrete import read_import
from neutron_migrate.layout import Item, Listing, Style, render_one_per_line, with_comment
from neutron_migrate.names import NewImport
from neutron_migrate.scopes import ImportStatement, Scopes, local_name
from neutron_migrate.source import Source

_LINTER_DIRECTIVE = re.compile(r"#\s*(noqa|type:|pylint:|pyright:|pyre-|isort:)", re.IGNORECASE)


@dataclass
class ImportChange:
    """What happens to one imported name."""

    remove: bool = False
    add: set[NewImport] = field(default_factory=set)


Changes = dict[ast.alias, ImportChange]


class ImportWriter:
    def __init__(self, source: Source, scopes: Scopes, style: Style, changes: Changes) -> None:
        self._source = source
        self._scopes = scopes
        self._style = style
        self._changes = {alias: c for alias, c in changes.items() if c.remove or c.add}

    def write(self) -> None:
        for run in self._runs():
            present = {
                NewImport(statement.module, alias.name, local_name(alias))
                for statement in run
                if isinstance(statement, ast.ImportFrom) and statement.module
                for alias in statement.names
                if not statement.level and not self._change(alias).remove
            }
            for group in self._groups(run):
                if any(map(self._is_changed, group)) and not self._swap_module(group, present):
                    self._rewrite(group, present)

    def _change(self, alias: ast.alias) -> ImportChange:
        return self._changes.get(alias) or ImportChange()

    def _is_changed(self, statement: ImportStatement) -> bool:
        return any(alias in self._changes for alias in statement.names)

    def _runs(self) -> Iterator[list[ImportStatement]]:
        """Imports that follow each other, with no other statement between them."""
        parents = self._scopes.parents
        for owner in dict.fromkeys(parents[parents[alias]] for alias in self._changes):
            for block in ("body", "orelse", "finalbody"):
                run: list[ImportStatement] = []
                for statement in (*getattr(owner, block, ()), None):
                    if isinstance(statement, ImportStatement):
                        run.append(statement)
                    elif run:
                        yield run
                        run = []

    def _groups(self, run: list[ImportStatement]) -> list[list[ImportStatement]]:
        """Statements on adjacent lines that a person would now write as one."""
        groups = [[run[0]]]
        for statement in run[1:]:
            last = groups[-1][-1]
            is_adjacent = statement.lineno - 1 == last.end_lineno
            if is_adjacent and self._can_merge(last) and self._can_merge(statement):
                groups[-1].append(statement)
            else:
                groups.append([statement])
        return groups

    def _can_merge(self, statement: ImportStatement) -> bool:
        start, end = self._source.span(statement)
        is_recipes = (
            isinstance(statement, ast.ImportFrom)
            and (statement.level, statement.module) == (0, api.RECIPES)
            and statement.names[0].name != "*"
        )
        return (
            (is_recipes or all(self._change(alias).remove for alias in statement.names))
            and not (self._source.before(start) + self._source.after(end)).strip()
            and "#" not in self._source.text[start:end]
        )

    def _swap_module(self, group: list[ImportStatement], present: set[NewImport]) -> bool:
        """Change only the module, if every name moves to the same one as it is."""
        statement, *others = group
        if others or not isinstance(statement, ast.ImportFrom):
            return False
        for module in (api.LEGACY, api.RECIPES):
            moves = {a: NewImport(module, a.name, local_name(a)) for a in statement.names}
            if all(self._change(a) == ImportChange(True, {new}) for a, new in moves.items()):
                start, end = self._source.span(statement)
                old = re.compile(r"from[\s\\]+(.+?)[\s\\]+import\b", re.DOTALL)
                match = old.match(self._source.text, start, end)
                assert match
                self._source.replace(*match.span(1), module)
                present.update(moves.values())
                return True
        return False

    def _rewrite(self, group: list[ImportStatement], present: set[NewImport]) -> None:
        source = self._source
        start, end = source.span(group[0])[0], source.span(group[-1])[1]
        rest = source.after(end)
        shares_line = bool(source.before(start).strip() or rest.partition("#")[0].strip())
        old = [read_import(statement, source) for statement in group]
        if not shares_line and rest.strip():
            end += len(rest)
            old[0].opening = "  ".join(filter(None, [old[0].opening, rest.strip()]))

        # An import that goes without a successor must leave nothing behind that needs one.
        may_vanish = not shares_line and "#" not in source.text[start:end]
        kept, added = self._sort_out(group, old, present if may_vanish else set())
        is_intact = len(group) == 1 and len(kept) == len(group[0].names)
        listings = [replace(old[0], items=kept)] if kept else []
        for (module, is_whole), items in sorted(added.items(), key=lambda e: (not e[0][1], e[0])):
            head = "import " if is_whole else f"from {module} import "
            listings.append(Listing(head, sorted(items.values(), key=_isort_key)))
        if listings and not kept:
            listings[0].opening, listings[0].closing = old[0].opening, old[0].closing
        if _LINTER_DIRECTIVE.match(old[0].opening):
            for listing in listings:
                listing.opening = old[0].opening

        indentation = source.indentation(start)
        texts = [self._render(listing, indentation, shares_line) for listing in listings]
        if is_intact:
            texts[0] = source.text[start:end]
        source.replace(start, end, ("; " if shares_line else f"\n{indentation}").join(texts))

    def _sort_out(
        self, group: list[ImportStatement], old: list[Listing], present: set[NewImport]
    ) -> tuple[list[Item], dict[tuple[str, bool], dict[NewImport, Item]]]:
        """The names that stay, and the new ones by module and by form of statement."""
        kept = []
        added: dict[tuple[str, bool], dict[NewImport, Item]] = defaultdict(dict)
        for statement, listing in zip(group, old, strict=True):
            for alias, item in zip(statement.names, listing.items, strict=True):
                change = self._change(alias)
                new_imports = change.add - present
                if not self._is_changed(statement):
                    new_imports = {NewImport(api.RECIPES, alias.name, local_name(alias))}
                elif not change.remove:
                    kept.append(item)
                heirs = [
                    added[new.module, new.name is None].setdefault(new, Item(new.text))
                    for new in sorted(new_imports, key=lambda new: (new.text, new.module))
                ]
                if change.remove and item.comments:
                    heirs[-1].adopt_comments(item)
        present.update(new for items in added.values() for new in items)
        return kept, added

    def _render(self, listing: Listing, indentation: str, shares_line: bool) -> str:
        names = listing.flat_items()
        if not listing.head.startswith("from") or listing.items[0].value == "*":
            return self._render_without_brackets(listing, indentation)
        if names is not None and not (shares_line and listing.opening):
            line = listing.head + names
            if shares_line or self._style.fits(indentation + line):
                return with_comment(line, listing.opening)
        return render_one_per_line(listing, self._style, indentation)

    @staticmethod
    def _render_without_brackets(listing: Listing, indentation: str) -> str:
        comments = [c for item in listing.items for c in item.comments] + listing.closing
        line = listing.head + ", ".join(str(item.value) for item in listing.items)
        return f"\n{indentation}".join([*comments, with_comment(line, listing.opening)])


def _isort_key(item: Item) -> tuple[bool, str]:
    """Classes come before functions."""
    name = str(item.value)
    return not name[0].isupper(), name.lower()
