"""The habits of a file: its indentation, its line length and its order of imported names."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from neutron_migrate.text.source import Source

_USUAL_LINE_LENGTHS = (88, 100, 120)
_PEP8_LINE_LENGTH = 79
_LINES_THAT_SHOW_A_HABIT = 100


@dataclass(frozen=True)
class Style:
    indent: str
    line_length: int
    formatter_line_length: int
    """A formatter joins lines up to this length, even where a linter wants them shorter."""
    classes_first: bool

    @classmethod
    def infer(
        cls, source: Source, tree: ast.Module, length: int | None, limit: int | None
    ) -> "Style":
        """`length` is the formatter's setting, and `limit` the linter's."""
        line_length = length or _line_length(source.lines, limit)
        formatter = length or max(line_length, _USUAL_LINE_LENGTHS[0])
        return cls(_indent_unit(source, tree), line_length, formatter, _sorts_classes_first(tree))

    def fits(self, line: str) -> bool:
        return _width(line) <= self.line_length

    def formatter_fits(self, line: str) -> bool:
        return _width(line) <= self.formatter_line_length

    def name_order(self, name: str) -> tuple[int, str]:
        return _by_kind(name) if self.classes_first else (0, name.lower())


def _by_kind(name: str) -> tuple[int, str]:
    """isort's default: constants, classes, then the rest."""
    return 0 if name.split()[0].isupper() else 1 if name[0].isupper() else 2, name.lower()


def _sorts_classes_first(tree: ast.Module) -> bool:
    lists = ([a.name for a in s.names] for s in tree.body if isinstance(s, ast.ImportFrom))
    return not any(
        names == sorted(names, key=str.lower) != sorted(names, key=_by_kind) for names in lists
    )


def _width(line: str) -> int:
    return len(line.expandtabs(4))


def _indent_unit(source: Source, tree: ast.Module) -> str:
    for statement in tree.body:
        for inner in getattr(statement, "body", [])[:1]:
            if indent := source.indentation(source.span(inner)[0]):
                return indent
    return "    "


def _line_length(lines: Sequence[str], limit: int | None) -> int:
    shows_a_habit = len(lines) >= _LINES_THAT_SHOW_A_HABIT
    if shows_a_habit and not limit and max(map(_width, lines)) <= _PEP8_LINE_LENGTH:
        return _PEP8_LINE_LENGTH
    # Formatters let comments, strings and imports overflow, so only calls are evidence.
    widths = sorted(
        _width(line)
        for line in lines
        if "(" in line
        and line.endswith((")", ":", ","))
        and not line.startswith("from ")
        and not {*"#\"'"} & {*line}
    )
    # In a long file, a few long lines are accidents.
    outliers = 1 + len(widths) // 20 if shows_a_habit else 0
    longest = max(widths[: len(widths) - outliers], default=0)
    usual = next((n for n in _USUAL_LINE_LENGTHS if longest <= n), _USUAL_LINE_LENGTHS[-1])
    return min(usual, limit) if limit and max(widths, default=0) <= limit else usual
