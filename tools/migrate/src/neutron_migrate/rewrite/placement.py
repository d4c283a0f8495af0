"""Finds the place of a new import in a block that is sorted."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

from neutron_migrate.analysis.scopes import local_name
from neutron_migrate.text.source import ImportStatement, Source

Kind = tuple[bool, str]
"""Whether an import is of the form `from`, and its module."""

_BARRIER = re.compile(r"#\s*(?:isort|usort|fmt|ruff):")
# isort and usort put each `import` before each `from`. Others go by the module alone.
_ORDERS: tuple[Callable[[Kind], tuple[object, ...]], ...] = (
    lambda kind: (kind[0], kind[1].lower()),
    lambda kind: (kind[1].lower(), kind[0]),
)


def sorted_place(
    new: Kind,
    old: ImportStatement,
    run: Sequence[ImportStatement],
    changing: Collection[ImportStatement],
    source: Source,
) -> int | None:
    """The end of the line that `new` belongs after, or None if it belongs where `old` is."""
    if old.lineno > 1 and source.lines[old.lineno - 2].lstrip().startswith("#"):
        return None  # The comment may explain the position.
    block = _block(old, run, source)
    bound = Counter(local_name(a) for s in block if isinstance(s, ast.ImportFrom) for a in s.names)
    if "*" in bound or max(bound.values(), default=0) > 1:
        return None  # The order decides what a name means.
    here = block.index(old)
    for start in (0, here):
        for order in _ORDERS:
            keys = [order(_kind(statement)) for statement in block[start:]]
            if all(first <= second for first, second in pairwise(keys)):
                place = start + sum(key < order(new) for key in keys)
                passed = block[min(place, here) : max(place, here)]
                if not place or block[place - 1] in changing or all(s in changing for s in passed):
                    return None
                return source.line_span((block[place - 1].end_lineno or 0) - 1)[1]
    return None


def _kind(statement: ImportStatement) -> Kind:
    if isinstance(statement, ast.Import):
        return False, statement.names[0].name
    # Relative imports come last.
    return True, "~" if statement.level else statement.module or ""


def _block(
    old: ImportStatement, run: Sequence[ImportStatement], source: Source
) -> list[ImportStatement]:
    """The imports around `old` that a tool would sort as one section."""
    blocks = [[run[0]]]
    for last, statement in pairwise(run):
        if _are_neighbours(last, statement, source):
            blocks[-1].append(statement)
        else:
            blocks.append([statement])
    return next(block for block in blocks if old in block)


def _are_neighbours(first: ImportStatement, second: ImportStatement, source: Source) -> bool:
    lines = source.lines[first.lineno - 1 : second.end_lineno]
    if any(";" in line or _BARRIER.search(line) for line in lines):
        return False
    is_spaced = not all(map(str.strip, source.lines[first.end_lineno : second.lineno]))
    # usort keeps blank lines within a section, and ExecuTorch's own modules are all in one.
    return not is_spaced or _kind(second)[1].partition(".")[0] == "executorch"
