"""Python text, and the places in it."""

import ast
import io
import warnings
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

Located = ast.expr | ast.stmt | ast.alias
ImportStatement = ast.Import | ast.ImportFrom


@dataclass(frozen=True)
class Fragment:
    """Code that runs but is not in the tree, such as a doctest or a notebook's magic."""

    text: str
    line: int
    column: int = 1


def parse(text: str | bytes) -> ast.Module:
    with warnings.catch_warnings():
        # Invalid escapes and the like are the business of the code's owner.
        warnings.simplefilter("ignore")
        return ast.parse(text)


def split_lines(text: str) -> list[str]:
    """Split where Python does, keeping the ends. str.splitlines also splits at form feeds."""
    return io.StringIO(text, newline="").readlines()


def without_end(line: str) -> str:
    return line.rstrip("\r\n")


def plain_lines(text: str) -> list[str]:
    return [without_end(line) for line in split_lines(text)]


class Source:
    """Code with "\\n" line ends, addressed by character offset."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = lines
        self.text = "".join(f"{line}\n" for line in lines)
        self._starts = [0, *accumulate(len(line) + 1 for line in lines)]

    def span(self, node: Located) -> tuple[int, int]:
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        return (
            self._offset(node.lineno, node.col_offset),
            self._offset(node.end_lineno, node.end_col_offset),
        )

    def _offset(self, line: int, utf8_column: int) -> int:
        before = self.lines[line - 1].encode()[:utf8_column].decode(errors="ignore")
        return self._starts[line - 1] + len(before)

    def segment(self, node: Located) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def line_index(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def line_span(self, index: int) -> tuple[int, int]:
        """Without the line end."""
        return self._starts[index], self._starts[index + 1] - 1

    def position(self, place: Located | Fragment) -> tuple[int, int]:
        """The line and the column, in characters from 1."""
        if isinstance(place, Fragment):
            return place.line, place.column
        return place.lineno, len(self.before(self.span(place)[0])) + 1

    def before(self, offset: int) -> str:
        """The text from the start of the line."""
        return self.text[self._starts[self.line_index(offset)] : offset]

    def after(self, offset: int) -> str:
        """The text up to the end of the line."""
        return self.text[offset : self.text.index("\n", offset)]

    def indentation(self, offset: int) -> str:
        line = self.lines[self.line_index(offset)].lstrip("\f")
        return line[: len(line) - len(line.lstrip(" \t"))]
