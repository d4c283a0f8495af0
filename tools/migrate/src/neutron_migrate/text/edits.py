"""Edits that leave every other character alone."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from neutron_migrate.text.source import Source, split_lines, without_end


@dataclass(frozen=True)
class Edit:
    """`text` replaces the characters from `start` up to `end`. A line left blank is removed."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Hunk:
    """`lines` replace the lines from `start` up to `stop`, counted from 0."""

    start: int
    stop: int
    lines: list[str]


class Draft:
    """A source with the edits made so far. An edit supersedes earlier ones inside it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._edits: list[Edit] = []

    def add(self, edits: Iterable[Edit]) -> None:
        for edit in edits:
            self._edits[self._inside(edit.start, edit.end)] = [self._apart(edit)]

    def _apart(self, edit: Edit) -> Edit:
        """In `return(f)(x)`, only the bracket that is replaced parts the call from the keyword."""
        seam = self.source.text[edit.start - 1 : edit.start] + edit.text[:1]
        is_joined = len(seam) == 2 and f"_{seam}".isidentifier()
        return replace(edit, text=f" {edit.text}") if is_joined else edit

    def text(self, start: int, end: int) -> str:
        """What has become of a stretch of the source."""
        pieces = []
        for edit in self._edits[self._inside(start, end)]:
            pieces += [self.source.text[start : edit.start], edit.text]
            start = edit.end
        return "".join([*pieces, self.source.text[start:end]])

    def _inside(self, start: int, end: int) -> slice:
        first = stop = bisect_left(self._edits, start, key=lambda edit: edit.start)
        while stop < len(self._edits) and self._edits[stop].end <= end:
            stop += 1
        return slice(first, stop)

    def hunks(self) -> list[Hunk]:
        source = self.source
        ranges: list[tuple[int, int]] = []
        for edit in self._edits:
            first, last = source.line_index(edit.start), source.line_index(edit.end)
            if ranges and ranges[-1][1] == first:
                first = ranges.pop()[0]
            ranges.append((first, last))
        hunks = []
        for first, last in ranges:
            text = self.text(source.line_span(first)[0], source.line_span(last)[1])
            hunks.append(Hunk(first, last + 1, text.split("\n") if text.strip() else []))
        return hunks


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


def _end(line: str) -> str:
    return line[len(without_end(line)) :]
