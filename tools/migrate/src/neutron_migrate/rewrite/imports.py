"""Rewrites import statements in place, so that guards and ordering keep their effect."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import replace

from neutron_migrate.analysis.facts import Facts
from neutron_migrate.analysis.scopes import Scopes, local_name
from neutron_migrate.model import api
from neutron_migrate.rewrite.bindings import Changes, ImportChange
from neutron_migrate.rewrite.names import NewImport
from neutron_migrate.text.concrete import read_import
from neutron_migrate.text.edits import Edit
from neutron_migrate.text.layout import Item, Listing, Style, render_import
from neutron_migrate.text.source import ImportStatement, Source

_LINTER_DIRECTIVE = re.compile(r"#\s*(noqa|type:|pylint:|pyright:|pyre-|isort:)", re.IGNORECASE)
_MODULE = re.compile(r"from[\s\\]+(.+?)[\s\\]+import\b", re.DOTALL)
_UNCHANGED = ImportChange()

_Statements = list[ImportStatement]


def import_edits(changes: Changes, facts: Facts, style: Style) -> Iterator[Edit]:
    source = facts.source
    for run in _runs(changes, facts.scopes):
        present = {
            NewImport(statement.module, alias.name, local_name(alias))
            for statement in run
            if isinstance(statement, ast.ImportFrom) and statement.module
            for alias in statement.names
            if not statement.level and not changes.get(alias, _UNCHANGED).remove
        }
        for group in _groups(run, changes, source):
            if own := [changes[a] for statement in group for a in statement.names if a in changes]:
                swap = _swap_module(group, changes, source)
                yield swap or _rewrite(group, changes, present, source, style)
                present.update(*(change.add for change in own))


def _runs(changes: Changes, scopes: Scopes) -> Iterator[_Statements]:
    """Imports that follow each other, with no other statement between them."""
    for owner in dict.fromkeys(scopes.parents[scopes.parents[alias]] for alias in changes):
        for block in ("body", "orelse", "finalbody"):
            run: _Statements = []
            for statement in (*getattr(owner, block, ()), None):
                if isinstance(statement, ImportStatement):
                    run.append(statement)
                elif run:
                    yield run
                    run = []


def _groups(run: _Statements, changes: Changes, source: Source) -> list[_Statements]:
    """Statements on adjacent lines that a person would now write as one."""
    groups = [[run[0]]]
    for statement in run[1:]:
        last = groups[-1][-1]
        is_adjacent = statement.lineno - 1 == last.end_lineno
        if is_adjacent and all(_can_merge(each, changes, source) for each in (last, statement)):
            groups[-1].append(statement)
        else:
            groups.append([statement])
    return groups


def _can_merge(statement: ImportStatement, changes: Changes, source: Source) -> bool:
    is_recipes = (
        isinstance(statement, ast.ImportFrom)
        and (statement.level, statement.module) == (0, api.RECIPES)
        and statement.names[0].name != "*"
    )
    if not (is_recipes or all(changes.get(alias, _UNCHANGED).remove for alias in statement.names)):
        return False
    start, end = source.span(statement)
    shares_line = (source.before(start) + source.after(end)).strip()
    return not shares_line and "#" not in source.text[start:end]


def _swap_module(group: _Statements, changes: Changes, source: Source) -> Edit | None:
    """Change only the module, if every name moves to the same one as it is."""
    statement, *others = group
    if others or not isinstance(statement, ast.ImportFrom):
        return None
    for module in (api.LEGACY, api.RECIPES):
        moves = {a: NewImport(module, a.name, local_name(a)) for a in statement.names}
        if all(changes.get(a) == ImportChange(True, frozenset({new})) for a, new in moves.items()):
            match = _MODULE.match(source.text, *source.span(statement))
            assert match
            return Edit(*match.span(1), module)
    return None


def _rewrite(
    group: _Statements, changes: Changes, present: Set[NewImport], source: Source, style: Style
) -> Edit:
    start, end = source.span(group[0])[0], source.span(group[-1])[1]
    rest = source.after(end)
    shares_line = bool(source.before(start).strip() or rest.partition("#")[0].strip())
    old = [read_import(statement, source) for statement in group]
    if not shares_line and rest.strip():
        end += len(rest)
        old[0].opening = "  ".join(filter(None, [old[0].opening, rest.strip()]))

    # An import that goes without a successor must leave nothing behind that needs one.
    may_vanish = not shares_line and "#" not in source.text[start:end]
    kept, added = _sort_out(group, old, changes, present if may_vanish else set())
    listings = [replace(old[0], items=kept), *added] if kept else added
    if listings and not kept:
        listings[0].opening, listings[0].closing = old[0].opening, old[0].closing
    if _LINTER_DIRECTIVE.match(old[0].opening):
        for listing in listings:
            listing.opening = old[0].opening

    indentation = source.indentation(start)
    texts = [render_import(listing, style, indentation, shares_line) for listing in listings]
    if len(group) == 1 and len(kept) == len(group[0].names):
        texts[0] = source.text[start:end]
    return Edit(start, end, ("; " if shares_line else f"\n{indentation}").join(texts))


def _sort_out(
    group: _Statements, old: list[Listing], changes: Changes, present: Set[NewImport]
) -> tuple[list[Item], list[Listing]]:
    """The names that stay, and the new statements."""
    kept = []
    added: dict[tuple[bool, str], dict[NewImport, Item]] = defaultdict(dict)
    for statement, listing in zip(group, old, strict=True):
        is_changed = any(alias in changes for alias in statement.names)
        for alias, item in zip(statement.names, listing.items, strict=True):
            change = changes.get(alias, _UNCHANGED)
            new_imports = change.add - present
            if not is_changed:
                new_imports = frozenset({NewImport(api.RECIPES, alias.name, local_name(alias))})
            elif not change.remove:
                kept.append(item)
            heirs = [
                added[new.name is not None, new.module].setdefault(new, Item(new.text))
                for new in sorted(new_imports, key=lambda new: (new.text, new.module))
            ]
            if change.remove and item.comments:
                heirs[-1].adopt_comments(item)
    return kept, [
        Listing(
            f"from {module} import " if is_from else "import ",
            sorted(items.values(), key=_isort_key),
        )
        for (is_from, module), items in sorted(added.items())
    ]


def _isort_key(item: Item) -> tuple[bool, str]:
    """Classes come before functions."""
    name = str(item.value)
    return not name[0].isupper(), name.lower()
