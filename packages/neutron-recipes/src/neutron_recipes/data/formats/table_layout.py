"""Finds the separator, the header and the first row of values in a table as people save it."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from neutron_recipes.errors import CalibrationError

# The comma comes last, because it is also a decimal mark.
SEPARATORS = ("\t", ";", "|", ",")
MAX_LINE_LENGTH = 10_000_000

_HEAD_ROWS = 200
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?((\d[\d.,' \xa0\u202f]*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|[mku\xb5]?(s|g|V|A|T|Hz|Pa|m|N)|hPa|dps|%|\xb0[CF]?|(m|rad|deg|\xb0)/s.{0,2}"
)
_HOLES = {"na", "n/a", "#n/a", "null", "none", "-", "?"}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    """`header` is empty if there is none. `head` holds the first rows of values."""

    separator: str
    header: list[str]
    width: int
    head: list[Row]


def read_rows(file: Path, separator: str) -> Iterator[Row]:
    """The rows that hold anything, without the empty cells at their ends."""
    reader = csv.reader(_lines(file), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise CalibrationError(f"{file}, row {reader.line_num}: {error}.") from error


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def folded(name: str) -> str:
    return " ".join(name.casefold().split())


def find_layout(file: Path, wanted: Sequence[str]) -> Layout:
    """`wanted` are names that the header is known to have."""
    separator, rows = _separator_and_head(file)
    if not any(looks_numeric(cell) for row in rows for cell in row.cells):
        raise CalibrationError(f"{file} has no row of numbers near its start.")
    width = collections.Counter(len(row.cells) for row in _body(rows)[::-1]).most_common(1)[0][0]
    position = _header_with(wanted, rows)
    if position is None:
        position = _likely_header(rows, width)
    if position is None:
        values = list(itertools.dropwhile(lambda row: _is_title(row, width), rows))
        return Layout(separator, [], width, values)
    header = rows[position].cells
    header = [header[0].removeprefix("#").strip(), *header[1:]]
    values = rows[position + 1 :]
    values = values[1:] if values and _is_units(values[0]) else values
    if not values:
        raise CalibrationError(f"{file} has no row of numbers below its header.")
    return Layout(separator, header, len(header), values)


def _lines(file: Path) -> Iterator[str]:
    # Numbers are ASCII, so a header in another code page does no harm.
    with file.open(encoding="utf-8-sig", errors="backslashreplace", newline="") as stream:
        while line := stream.readline(MAX_LINE_LENGTH + 1):
            if "\0" in line:
                raise CalibrationError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.")
            if len(line) > MAX_LINE_LENGTH:
                raise CalibrationError(f"{file} has a row of over {MAX_LINE_LENGTH:,} characters.")
            yield line


def _body(rows: list[Row]) -> list[Row]:
    """The later half of the rows with numbers, which a title block does not reach."""
    numeric = [row for row in rows if any(map(looks_numeric, row.cells))]
    return numeric[len(numeric) // 2 :]


def _separator_and_head(file: Path) -> tuple[str, list[Row]]:
    for separator in SEPARATORS:
        try:
            rows = list(itertools.islice(read_rows(file, separator), _HEAD_ROWS))
        except CalibrationError:
            # Under the wrong separator, a wide row is one oversized cell.
            if separator == SEPARATORS[-1]:
                raise
            continue
        body = _body(rows)
        if body and 2 * sum(len(row.cells) > 1 for row in body) >= len(body):
            break
    if separator == "," and _is_one_column_with_decimal_commas(rows):
        return ";", list(itertools.islice(read_rows(file, ";"), _HEAD_ROWS))
    return separator, rows


def _is_one_column_with_decimal_commas(rows: list[Row]) -> bool:
    texts = [row for row in rows if not looks_numeric(row.cells[0])]
    numbers = (",".join(row.cells) for row in rows if looks_numeric(row.cells[0]))
    has_one_name = bool(texts) and len(texts[-1].cells) == 1
    return has_one_name and all(re.fullmatch(r"-?\d+(,\d+)?([eE][-+]?\d+)?", n) for n in numbers)


def _header_with(wanted: Sequence[str], rows: list[Row]) -> int | None:
    names = set(map(folded, wanted))
    for position, row in enumerate(rows if names else ()):
        if names <= {folded(cell.removeprefix("#")) for cell in row.cells}:
            # A name such as "1" is also a value.
            is_name = not all(map(looks_numeric, names)) or position == 0
            return position if is_name else None
    return None


def _likely_header(rows: list[Row], width: int) -> int | None:
    """The last row of distinct names above the values."""
    found = None
    body = _body(rows)
    usual = min(sum(map(looks_numeric, row.cells)) for row in body)
    for position, row in enumerate(rows):
        numbers = [cell for cell in row.cells if looks_numeric(cell)]
        names = [cell for cell in row.cells if cell]
        if found is None and _counts_columns(numbers, body):
            return position
        if 2 * len(numbers) > usual and len(row.cells) >= width:
            break
        is_names = not numbers and not {folded(name) for name in names} & _HOLES
        is_full = len(row.cells) >= width and 2 * len(names) >= width
        is_better = found is None or (len(set(names)) == len(names) and not _is_units(row))
        if is_names and is_full and is_better:
            found = position
    return found


def _counts_columns(numbers: list[str], body: list[Row]) -> bool:
    """pandas writes 0, 1, 2 above columns that have no names."""
    is_count = len(numbers) > 1 and numbers == [str(each) for each in range(len(numbers))]
    cells = (cell for row in body for cell in row.cells if looks_numeric(cell))
    return is_count and any("." in cell or "," in cell for cell in cells)


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row.cells if cell not in ("", "-")]
    has_units = 2 * sum(_UNIT.fullmatch(cell) is not None for cell in cells) >= len(cells) > 0
    return has_units and len(row.cells) > 1 and not any(map(looks_numeric, cells))


def _is_title(row: Row, width: int) -> bool:
    if looks_numeric(row.cells[0]):
        return False
    return len(row.cells) < width or not any(map(looks_numeric, row.cells))
