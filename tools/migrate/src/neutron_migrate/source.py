"""Python text, and edits to it that leave every other character alone."""

import ast
import io
import warnings
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

Located = ast.expr | ast.stmt | ast.alias


@dataclass(frozen=True)
class Fragment:
    """Code that runs but is not in the tree, such as a doctest or a notebook's magic."""

    text: str
    line: int
    column: int = 1


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        # Invalid escapes and the like are the business of the code's owner.
        warnings.simplefilter("ignore")
        return ast.parse(text)


def split_lines(text: str) -> list[str]:
    """Split where Python does, keeping the ends. str.splitlines also splits at form feeds."""
    return io.StringIO(text, newline="").readlines()


def without_end(line: str) -> str:
    return line.rstrip("\r\n")


def _end(line: str) -> str:
    return line[len(without_end(line)) :]


@dataclass(frozen=True)
class Hunk:
    """`lines` replace the lines from `start` up to `stop`, counted from 0."""

    start: int
    stop: int
    lines: list[str]


def apply_hunks(text: str, hunks: Sequence[Hunk]) -> str:
    """New lines take the line end of the lines that they replace."""
    old = split_lines(text)
    pieces: list[str] = []
    done = 0
    for hunk in hunks:
        pieces += old[done : hunk.start]
        if hunk.lines:
            end = _end(old[hunk.stop - 1])
            between = end or _end(old[max(hunk.stop - 2, 0)]) or "\n"
            pieces.append(between.join(hunk.lines) + end)
        done = hunk.stop
    return "".join(pieces + old[done:])


@dataclass(frozen=True)
class _Edit:
    start: int
    end: int
    text: str


class Source:
    """Code with "\\n" line ends, addressed by character offset."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = lines
        self.text = "".join(f"{line}\n" for line in lines)
        self._starts = [0, *accumulate(len(line) + 1 for line in lines)]
        self._edits: list[_Edit] = []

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

    def before(self, offset: int) -> str:
        """The text from the start of the line."""
        return self.text[self._starts[self.line_index(offset)] : offset]

    def after(self, offset: int) -> str:
        """The text up to the end of the line."""
        return self.text[offset : self.text.index("\n", offset)]

    def indentation(self, offset: int) -> str:
        line = self.lines[self.line_index(offset)].lstrip("\f")
        return line[: len(line) - len(line.lstrip(" \t"))]

    def replace(self, start: int, end: int, text: str) -> None:
        """Record an edit, which supersedes those inside it.

        Where edits nest, they must be made from the end of the file backwards.
        """
        while self._edits and start <= self._edits[-1].start < end:
            self._edits.pop()
        self._edits.append(_Edit(start, end, text))

    def edited(self, start: int, end: int) -> str:
        """A stretch of text, with the edits that were just made inside it."""
        inside = []
        for edit in reversed(self._edits):
            if edit.start >= end:
                break
            if edit.start >= start:
                inside.append(edit)
        return self._splice(start, end, inside)

    def _splice(self, start: int, end: int, edits: Sequence[_Edit]) -> str:
        pieces = []
        for edit in edits:
            pieces += [self.text[start : edit.start], edit.text]
            start = edit.end
        return "".join([*pieces, self.text[start:end]])

    def hunks(self) -> list[Hunk]:
        groups: list[list[_Edit]] = []
        for edit in sorted(self._edits, key=lambda edit: edit.start):
            if groups and self.line_index(groups[-1][-1].end) == self.line_index(edit.start):
                groups[-1].append(edit)
            else:
                groups.append([edit])
        hunks = []
        for group in groups:
            start, stop = self.line_index(group[0].start), self.line_index(group[-1].end) + 1
            text = self._splice(self._starts[start], self._starts[stop] - 1, group)
            hunks.append(Hunk(start, stop, text.split("\n") if text.strip() else []))
        return hunks
