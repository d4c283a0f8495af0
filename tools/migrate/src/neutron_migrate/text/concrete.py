"""Takes a call or an import apart with libcst, which sees the comments and brackets.

libcst is only given the statement or the call, with each argument replaced by a name. Files that
it would reject, fail on or write back differently are therefore no obstacle.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import libcst as cst

from neutron_migrate.text.edits import Draft
from neutron_migrate.text.layout import Item, Listing
from neutron_migrate.text.source import ImportStatement, Source

_PLACEHOLDER = "_"
_PRINTER = cst.Module(body=[])
# Exact for the text seen here, which holds no strings.
_COMMENT = re.compile(r"#.*")


def read_call(call: ast.Call, draft: Draft) -> Listing:
    """The arguments of a call, with the edits already made inside them."""
    source = draft.source
    values = [value.value if isinstance(value, ast.Starred) else value for value in call.args]
    values = sorted([*values, *(keyword.value for keyword in call.keywords)], key=source.span)
    spans = [source.span(value) for value in values]
    position, end = source.span(call)
    if not spans or spans[0][1] == end:
        # A lone generator expression has the call's brackets for its own.
        lone = [Item(draft.text(*span)) for span in spans]
        return Listing(draft.text(*source.span(call.func)), lone)
    skeleton = []
    for start, stop in (source.span(call.func), *spans):
        skeleton += [source.text[position:start], _PLACEHOLDER]
        position = stop
    node = cst.parse_expression(f"({''.join(skeleton)}{source.text[position:end]})")
    assert isinstance(node, cst.Call)

    arguments_on = Counter(
        n for value in (call.func, *values) for n in {value.lineno, value.end_lineno}
    )
    items = []
    for argument, value, (start, stop) in zip(node.args, values, spans, strict=True):
        brackets = _code(argument.value)
        hole = _COMMENT.sub(lambda comment: " " * len(comment[0]), brackets).index(_PLACEHOLDER)
        text = brackets[:hole] + draft.text(start, stop) + brackets[hole + 1 :]
        item = Item(
            argument.star + text,
            keyword=argument.keyword.value if argument.keyword else "",
            above=_comments(argument.equal),
            indentation=source.indentation(start - hole),
            origin=value,
            has_own_lines=arguments_on[value.lineno] == arguments_on[value.end_lineno] == 1,
            has_brackets=brackets != _PLACEHOLDER,
            bracketed_comments=_COMMENT.findall(brackets),
        )
        items.append(item)
    listing = Listing(draft.text(*source.span(call.func)), items)
    listing.one_per_line = isinstance(node.args[-1].comma, cst.Comma) and "\n" in _code(node)
    gaps = [_code(argument.comma) + _code(argument.whitespace_after_arg) for argument in node.args]
    callee = _code(node.func) + _code(node.whitespace_after_func)
    _place_comments(listing, [callee + _code(node.whitespace_before_args), *gaps])
    return listing


def read_import(statement: ImportStatement, source: Source) -> Listing:
    line = cst.parse_statement(source.segment(statement))
    assert isinstance(line, cst.SimpleStatementLine)
    node = line.body[0]
    assert isinstance(node, cst.Import | cst.ImportFrom)

    items = [Item(f"{a.name} as {a.asname}" if a.asname else a.name) for a in statement.names]
    if isinstance(statement, ast.Import):
        return Listing("import ", items)
    listing = Listing(f"from {statement.module} import ", items)
    if isinstance(node, cst.ImportFrom) and node.lpar and isinstance(node.names, Sequence):
        for item, alias in zip(items, node.names, strict=True):
            item.above = _comments(alias.asname)
        gaps = [_code(node.lpar), *(_code(alias.comma) for alias in node.names)]
        gaps[-1] += _code(node.rpar)
        _place_comments(listing, gaps)
    return listing


def _code(node: cst.CSTNode | cst.MaybeSentinel | None) -> str:
    return _PRINTER.code_for_node(node) if isinstance(node, cst.CSTNode) else ""


def _comments(node: cst.CSTNode | cst.MaybeSentinel | None) -> list[str]:
    return _COMMENT.findall(_code(node))


def _split_gaps(gaps: list[str]) -> Iterator[tuple[str, list[str]]]:
    for gap in gaps:
        same_line, _, below = gap.partition("\n")
        yield "".join(_COMMENT.findall(same_line)), _COMMENT.findall(below)


def _place_comments(listing: Listing, gaps: list[str]) -> None:
    """`gaps` holds the text before the first item, and after each."""
    (listing.opening, above), *rest = _split_gaps(gaps)
    for item, (beside, below) in zip(listing.items, rest, strict=True):
        item.above, item.beside = above + item.above, beside
        above = below
    listing.closing = above
