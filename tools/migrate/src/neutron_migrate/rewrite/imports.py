"""Rewrites import statements. A new one stays in the old one's block, so that guards still hold."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

from neutron_migrate.analysis.facts import Facts
from neutron_migrate.analysis.scopes import Scopes, local_name
from neutron_migrate.model import api
from neutron_migrate.rewrite.bindings import Changes, ImportChange
from neutron_migrate.rewrite.names import NewImport
from neutron_migrate.rewrite.placement import Kind, sorted_place
from neutron_migrate.text.concrete import read_import
from neutron_migrate.text.directives import allowing_unused, is_directive
from neutron_migrate.text.edits import Edit
from neutron_migrate.text.layout import Item, Listing, render_import
from neutron_migrate.text.source import ImportStatement, Source
from neutron_migrate.text.style import Style

_MODULE = re.compile(r"from[\s\\]+(.+?)[\s\\]+import\b", re.DOTALL)
_UNCHANGED = ImportChange()

_Statements = list[ImportStatement]


@dataclass(frozen=True)
class _Replacement:
    """What becomes of some statements, and of a comment at their end."""

    start: int
    end: int
    shares_line: bool
    kept: str | None = None
    new: tuple[tuple[Kind, str], ...] = ()


def import_edits(changes: Changes, facts: Facts, style: Style) -> Iterator[Edit]:
    for run in _runs(changes, facts.scopes):
        if any(alias in changes for statement in run for alias in statement.names):
            yield from _edit_run(run, changes, facts.source, style)


def _edit_run(run: _Statements, changes: Changes, source: Source, style: Style) -> Iterator[Edit]:
    present = {
        NewImport(statement.module, alias.name, local_name(alias))
        for statement in run
        if isinstance(statement, ast.ImportFrom) and statement.module
        for alias in statement.names
        if not statement.level and not changes.get(alias, _UNCHANGED).remove
    }
    groups = [g for g in _groups(run, changes, source) if _changes_of(g, changes)]
    changing = {statement for group in groups for statement in group}
    arrivals = defaultdict(list)
    for group in groups:
        result = _swap_module(group, changes, source) or _rewrite(
            group, changes, present, source, style
        )
        present.update(*(change.add for change in _changes_of(group, changes)))
        line_start = f"\n{source.indentation(result.start)}"
        staying = [result.kept] if result.kept else []
        for kind, text in result.new:
            place = (
                None if result.shares_line else sorted_place(kind, group[0], run, changing, source)
            )
            if place is None:
                staying.append(text)
            else:
                arrivals[place].append((kind, line_start + text))
        text = ("; " if result.shares_line else line_start).join(staying)
        yield Edit(result.start, result.end if text else _end_of_gap(result, source), text)
    for place, statements in arrivals.items():
        yield Edit(place, place, "".join(text for _, text in sorted(statements)))


def _changes_of(group: _Statements, changes: Changes) -> list[ImportChange]:
    return [changes[alias] for statement in group for alias in statement.names if alias in changes]


def _end_of_gap(gone: _Replacement, source: Source) -> int:
    """An import that stood between two blank lines takes one of them along."""
    above, below = source.line_index(gone.start) - 1, source.line_index(gone.end) + 1
    is_spaced = [line.strip() for line in source.lines[below : below + 1]] == [""]
    if is_spaced and (above < 0 or not source.lines[above].strip()):
        return source.line_span(below)[1]
    return gone.end


def _extent(group: _Statements, source: Source) -> _Replacement:
    start, end = source.span(group[0])[0], source.span(group[-1])[1]
    rest = source.after(end)
    shares_line = bool(source.before(start).strip() or rest.partition("#")[0].strip())
    return _Replacement(
        start, end + len(rest) if rest.strip() and not shares_line else end, shares_line
    )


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
    if statement.names[0].name == "*":
        return False
    is_recipes = isinstance(statement, ast.ImportFrom) and (statement.level, statement.module) == (
        0,
        api.RECIPES,
    )
    if not (is_recipes or all(changes.get(alias, _UNCHANGED).remove for alias in statement.names)):
        return False
    start, end = source.span(statement)
    shares_line = (source.before(start) + source.after(end)).strip()
    return not shares_line and "#" not in source.text[start:end]


def _swap_module(group: _Statements, changes: Changes, source: Source) -> _Replacement | None:
    """Change only the module, if every name moves to the same one as it is."""
    statement, *others = group
    if others or not isinstance(statement, ast.ImportFrom):
        return None
    for module in (api.LEGACY, api.RECIPES):
        moves = {a: NewImport(module, a.name, local_name(a)) for a in statement.names}
        if all(changes.get(a) == ImportChange(True, frozenset({new})) for a, new in moves.items()):
            old = _extent(group, source)
            match = _MODULE.match(source.text, old.start, old.end)
            assert match
            text = (
                source.text[old.start : match.start(1)]
                + module
                + source.text[match.end(1) : old.end]
            )
            return replace(old, new=(((True, module), text),))
    return None


def _rewrite(
    group: _Statements, changes: Changes, present: Set[NewImport], source: Source, style: Style
) -> _Replacement:
    extent = _extent(group, source)
    original = source.text[extent.start : extent.end]
    old = [read_import(statement, source) for statement in group]
    beside = source.text[source.span(group[-1])[1] : extent.end].strip()
    opening = "  ".join(filter(None, [old[0].opening, beside]))

    # An import that goes without a successor must leave nothing behind that needs one.
    may_vanish = not extent.shares_line and "#" not in original
    kept, added = _sort_out(group, old, changes, present if may_vanish else set(), style)
    listings = [replace(old[0], items=kept)] if kept else []
    listings += added.values()
    orphans = {change.orphan for change in _changes_of(group, changes)}
    for position, listing in enumerate(listings):
        listing.opening = opening if not position or is_directive(opening) else ""
        listing.closing = [] if position else old[0].closing
        names = {str(item.value).split()[-1].partition(".")[0] for item in listing.items}
        if names & orphans and not extent.shares_line:
            listing.opening = allowing_unused(listing.opening)

    indentation = source.indentation(extent.start)
    texts = [render_import(each, style, indentation, extent.shares_line) for each in listings]
    if len(group) == 1 and len(kept) == len(group[0].names) and listings[0].opening == opening:
        texts[0] = original
    first = texts.pop(0) if kept else None
    return replace(extent, kept=first, new=tuple(zip(added, texts, strict=True)))


def _sort_out(
    group: _Statements, old: list[Listing], changes: Changes, present: Set[NewImport], style: Style
) -> tuple[list[Item], dict[Kind, Listing]]:
    """The names that stay, and the new statements."""
    kept = []
    added: dict[Kind, dict[NewImport, Item]] = defaultdict(dict)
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
    return kept, {
        (is_from, module): Listing(
            f"from {module} import " if is_from else "import ",
            sorted(items.values(), key=lambda item: style.name_order(str(item.value))),
        )
        for (is_from, module), items in sorted(added.items())
    }
