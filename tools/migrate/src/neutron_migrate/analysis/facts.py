"""All that is known about one module before anything is decided."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from neutron_migrate.analysis.references import Usage
from neutron_migrate.analysis.scopes import Scopes
from neutron_migrate.model.diagnostics import Code, FileError
from neutron_migrate.model.options import Options
from neutron_migrate.text.pragmas import Pragmas
from neutron_migrate.text.source import Fragment, Located, Source, parse


@dataclass(frozen=True)
class Facts:
    options: Options
    source: Source
    tree: ast.Module
    fragments: Sequence[Fragment]
    pragmas: Pragmas
    scopes: Scopes
    usage: Usage
    dunder_all: frozenset[str]


@dataclass(frozen=True)
class Remark:
    """Something to tell a person about one place."""

    place: Located | Fragment
    code: Code
    message: str


def gather(lines: Sequence[str], options: Options, fragments: Sequence[Fragment]) -> Facts:
    source = Source(lines)
    try:
        tree = parse(source.text)
    except SyntaxError as error:
        raise FileError(Code.SYNTAX, error.msg, error.lineno or 1, error.offset or 1) from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise FileError(Code.SYNTAX, f"Python cannot parse this file: {error}") from error
    scopes = Scopes(tree, options.rebound_by_stars)
    pragmas, usage = Pragmas.read(source.text), Usage(scopes, fragments)
    return Facts(options, source, tree, fragments, pragmas, scopes, usage, _dunder_all(scopes))


def _dunder_all(scopes: Scopes) -> frozenset[str]:
    mentions = [
        *scopes.binders.get("__all__", ()),
        *(name for name in scopes.uses if name.id == "__all__"),
    ]
    statements = (
        next(parent for parent in scopes.ancestors(node) if isinstance(parent, ast.stmt))
        for node in mentions
    )
    return frozenset(
        node.value
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
