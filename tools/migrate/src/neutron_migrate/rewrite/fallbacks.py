"""Removes a `try: import ... except ImportError: import ...` whose branches have become equal."""

import ast
from collections.abc import Iterator

from neutron_migrate.analysis.references import last_name
from neutron_migrate.analysis.scopes import Scopes
from neutron_migrate.rewrite.bindings import Changes
from neutron_migrate.text.edits import Draft, Edit
from neutron_migrate.text.source import ImportStatement, parse

_IMPORT_ERRORS = {"Exception", "ImportError", "ModuleNotFoundError"}


def fallback_edits(changes: Changes, scopes: Scopes, draft: Draft) -> Iterator[Edit]:
    owners = (scopes.parents[scopes.parents[alias]] for alias, c in changes.items() if c.remove)
    around = (scopes.parents[o] if isinstance(o, ast.ExceptHandler) else o for o in owners)
    for node in dict.fromkeys(around):
        if isinstance(node, ast.Try) and _is_fallback(node):
            first = _new_text(node, node.body, draft)
            others = (_new_text(handler, handler.body, draft) for handler in node.handlers)
            if all(_imported(text) == _imported(first) for text in others):
                source = draft.source
                end = source.line_span((node.end_lineno or 0) - 1)[1]
                start = source.span(node)[0]
                yield Edit(start, end, first.replace("\n", f"\n{source.indentation(start)}"))


def _is_fallback(node: ast.Try) -> bool:
    blocks = [node.body, *(handler.body for handler in node.handlers)]
    caught = (n for handler in node.handlers if handler.type for n in ast.walk(handler.type))
    return (
        not (node.orelse or node.finalbody)
        and all(isinstance(statement, ImportStatement) for block in blocks for statement in block)
        and {last_name(name) for name in caught if isinstance(name, ast.Name)} <= _IMPORT_ERRORS
    )


def _new_text(header: ast.Try | ast.ExceptHandler, block: list[ast.stmt], draft: Draft) -> str:
    """With its comments, and without its indentation."""
    source = draft.source
    start = source.span(block[0])[0]
    indentation = source.indentation(start)
    if not source.before(start).strip():
        first = block[0].lineno - 1
        while first > header.lineno and source.lines[first - 1].lstrip().startswith("#"):
            first -= 1
        start = source.line_span(first)[0]
    text = draft.text(start, source.line_span((block[-1].end_lineno or 0) - 1)[1])
    return "\n".join(line.removeprefix(indentation) for line in text.split("\n") if line.strip())


def _imported(text: str) -> set[tuple[str, str]]:
    return {
        (
            f"{getattr(statement, 'level', '')}:{getattr(statement, 'module', '')}",
            ast.unparse(alias),
        )
        for statement in parse(text).body
        if isinstance(statement, ImportStatement)
        for alias in statement.names
    }
