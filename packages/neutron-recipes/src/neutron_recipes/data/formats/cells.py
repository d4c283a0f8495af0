"""Splits a table or a label file into cells, and finds its header."""

import collections
import csv
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from neutron_recipes.data.formats import doubts
from neutron_recipes.data.formats.table_numbers import looks_numeric
from neutron_recipes.data.names import HOLES, folded, is_label_column
from neutron_recipes.data.reading import Reading, listed
from neutron_recipes.errors import CalibrationError

MAX_LINE_LENGTH = 10_000_000

_HEAD_ROWS = 200
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|[mku\xb5]?(s|g|V|A|T|Hz|Pa|m|N)|hPa|dps|%|\xb0[CF]?|(m|rad|deg|\xb0)/s.{0,2}"
)
_TOTALS = {"total", "totals", "sum", "average"}


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def count_numbers(self) -> int:
        return sum(map(looks_numeric, self.cells))


class Table:
    """`head` has the first rows that hold anything, and after `find_header` the first values."""

    def __init__(self, file: Path, reading: Reading) -> None:
        self.file, self._reading = file, reading
        lines = itertools.islice(filter(str.strip, _lines(file)), _HEAD_ROWS)
        self._given = reading.options
        self.separator = self._given.separator or doubts.separator(file, lines, self._given.decimal)
        self.head = list(itertools.islice((row for row in self._split() if row.cells), _HEAD_ROWS))
        if not self.head:
            raise CalibrationError(f"{file} is empty.")
        self.body = doubts.later_half(self.head, Row.count_numbers)
        self.width = collections.Counter(len(r.cells) for r in self.body[::-1]).most_common(1)[0][0]
        self.names = [str(column + 1) for column in range(self.width)]
        self.header: Row | None = None

    def find_header(self, is_values: Callable[[Row], bool], *, may_be_numbers: bool) -> None:
        """It is the last row of distinct names above the first row of values."""
        rows, header, wanted = self.head, None, self._given.header
        start = next((n for n, row in enumerate(rows) if is_values(row)), len(rows))
        for row in rows[:start] if wanted is not False else ():
            names = [folded(cell) for cell in row.cells if cell]
            # Spaces split a title into words too.
            fits = len(row.cells) == self.width or self.separator != " "
            is_full = fits and len(row.cells) >= self.width <= 2 * len(names)
            is_better = not header or (len(set(names)) == len(names) and not _is_units(row))
            if is_full and is_better and not row.count_numbers() and HOLES.isdisjoint(names):
                header = row
        if header:
            start = rows.index(header) + 1
            start += any(map(_is_units, rows[start : start + 1]))
        elif rows[start:] and wanted is not False:
            cells = [row.cells for row in rows[start:]]
            if wanted or (may_be_numbers and doubts.is_header(self.file, rows[start].line, cells)):
                header, start = rows[start], start + 1
        self.head, self.header = rows[start:], header
        if not self.head:
            raise CalibrationError(f"{self.file} has no row of numbers or labels near its start.")
        if header:
            self.names = [header.cells[0].removeprefix("#").strip(), *header.cells[1:]]

    def rows(self) -> Iterator[Row]:
        """The rows of values. The others are counted for the summary."""
        for row in self._split():
            if reason := self._why_no_values(row):
                self._reading.passed_over[reason] += row != self.header
            elif len(row.cells) > len(self.names):
                problem = f"has {len(row.cells)} cells, but the table has {len(self.names)}"
                raise CalibrationError(f"{self.file}, row {row.line} {problem}.")
            else:
                yield row

    def first_cells(self, column: int) -> list[str]:
        return [c for row in self.head if (c := row.cell(column)) and not self._why_no_values(row)]

    def find(self, name: str) -> int:
        found = [column for column, each in enumerate(self.names) if each == name]
        found = found or [n for n, each in enumerate(self.names) if folded(each) == folded(name)]
        if len(found) == 1:
            return found[0]
        problem = f"{len(found)} columns named" if found else "no column"
        has = f"{'' if self.header else 'no header, so they are named '}{listed(self.names)}"
        raise CalibrationError(f"{self.file} has {problem} {name!r}. It has {has}.")

    def cell(self, row: Row, column: int) -> str:
        if not (cell := row.cell(column)):
            raise CalibrationError(f"{self.place(row, column)}: the cell is empty.")
        return cell

    def place(self, row: Row, column: int) -> str:
        name = self.names[column]
        return f"{self.file}, row {row.line}, column {repr(name) if self.header else name}"

    def _why_no_values(self, row: Row) -> str | None:
        if not row.cells or row.line < self.head[0].line:
            return "above the values" if row.cells else "empty"
        # A logger that restarts writes its header again. Among integers, 0, 1 may be values.
        if self.header and row.cells == self.header.cells:
            is_count = doubts.counts_up(row.cells) and "".join(self.body[-1].cells).isdigit()
            return None if is_count else "with the header again"
        if row.cells[0].lower() in _TOTALS and not is_label_column(self.names[0]):
            return "with a total" if row.count_numbers() else None
        return "with a comment" if row.cells[0].startswith("# ") else None

    def _split(self) -> Iterator[Row]:
        reader = csv.reader(_lines(self.file), delimiter=self.separator, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if self.separator == " " and cells[:1] == ["#"]:
                    cells[:2] = [" ".join(cells[:2])]
                yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise CalibrationError(f"{self.file}, row {reader.line_num}: {error}.") from error


def _lines(file: Path) -> Iterator[str]:
    # Numbers are ASCII, so a header in another code page does no harm.
    with file.open(encoding="utf-8-sig", errors="backslashreplace", newline="") as stream:
        while line := stream.readline(MAX_LINE_LENGTH + 1):
            if "\0" in line:
                raise CalibrationError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.")
            if len(line) > MAX_LINE_LENGTH:
                raise CalibrationError(f"{file} has a row of over {MAX_LINE_LENGTH:,} characters.")
            yield line


def _is_units(row: Row) -> bool:
    units = [_UNIT.fullmatch(cell) is not None for cell in row.cells if cell not in ("", "-")]
    return 2 * sum(units) >= len(units) > 0 and len(row.cells) > 1 and not row.count_numbers()
