"""Finds the mentions of an old module that no rewrite can follow."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from neutron_migrate.analysis.facts import Facts, Remark
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code
from neutron_migrate.model.spellings import Spelling, spellings
from neutron_migrate.text.source import Fragment, Located

_NOT_PARSED = "the old API is imported or named in code that does not parse as Python"


@dataclass(frozen=True)
class Mention(Remark):
    module: str


def find_mentions(facts: Facts, mocks: Collection[Located]) -> list[Mention]:
    found = list(_of_legacy(facts)) if facts.options.to == "recipes" else []
    for spelling in spellings(facts.options):
        in_code = list(_in_code(spelling, facts, mocks))
        known = [*mocks, *(mention.place for mention in in_code)]
        found += [*in_code, *_all_others(spelling, facts, known)]
    return found


def _in_code(spelling: Spelling, facts: Facts, mocks: Collection[Located]) -> Iterator[Mention]:
    def mention(place: Located | Fragment, message: str) -> Mention:
        return Mention(place, Code.UNFOLLOWED_MENTION, message, spelling.module)

    for node, text, _ in facts.scopes.strings:
        if spelling.word in text and node not in mocks:
            is_prose = isinstance(facts.scopes.parents[node], ast.Expr)
            is_name = spelling.module in text or text.endswith(f".{spelling.word}")
            if spelling.in_code.search(text) or (is_name and not is_prose):
                yield mention(node, "a string names the old module")
    for fragment in facts.fragments:
        if spelling.module in fragment.text or spelling.in_code.search(fragment.text):
            yield mention(fragment, _NOT_PARSED)
    for statement, _ in facts.scopes.imports:
        prefix = getattr(statement, "module", None) or ""
        others = (alias for alias in statement.names if alias not in facts.usage.imports)
        if any(f".{spelling.word}." in f".{prefix}.{alias.name}." for alias in others):
            yield mention(statement, f"`{spelling.word}` is imported by another path")


def _of_legacy(facts: Facts) -> Iterator[Mention]:
    for node, text, _ in facts.scopes.strings:
        if ">>>" in text and api.LEGACY in text and any(name in text for name in api.SUCCESSORS):
            yield Mention(node, Code.UNFOLLOWED_MENTION, "a doctest uses the old API", api.LEGACY)
    if any(name in fragment.text for fragment in facts.fragments for name in api.SUCCESSORS):
        for fragment in facts.fragments:
            if api.LEGACY in fragment.text:
                yield Mention(fragment, Code.UNFOLLOWED_MENTION, _NOT_PARSED, api.LEGACY)


def _all_others(
    spelling: Spelling, facts: Facts, known: Collection[Located | Fragment]
) -> Iterator[Mention]:
    """Whatever is left in the text, so that nothing is missed: mostly comments and docstrings."""
    source, usage = facts.source, facts.usage
    places = {
        *known,
        *(reference.place for reference in usage.references),
        *(old.statement for old in usage.imports.values()),
        # The module is imported under its own name, or neutron_legacy stands in for it.
        *(name for name in facts.scopes.uses if name.id == spelling.word),
    }
    explained = {
        match.start()
        for place in places
        if not isinstance(place, Fragment)
        for match in spelling.anywhere.finditer(source.text, *source.span(place))
    }
    positions = {
        source.line_index(match.start()) + 1: len(source.before(match.start())) + 1
        for match in spelling.anywhere.finditer(source.text)
        if match.start() not in explained
    }
    for fragment in facts.fragments:
        if fragment not in places and (found := spelling.anywhere.search(fragment.text)):
            positions[fragment.line] = found.start() + 1
    for line, column in positions.items():
        place = Fragment("", line, column)
        yield Mention(place, Code.PROSE_MENTION, spelling.note, spelling.module)
