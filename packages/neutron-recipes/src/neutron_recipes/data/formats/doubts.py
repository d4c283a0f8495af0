"""What a table's text leaves open: its separator, and whether a row of numbers is its header."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np

from neutron_recipes.data.names import is_label_column
from neutron_recipes.data.wording import either
from neutron_recipes.errors import CalibrationError

T = TypeVar("T")

_PLAIN = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def later_half(rows: list[T], has_numbers: Callable[[T], object]) -> list[T]:
    """A title block does not reach these."""
    rows = list(filter(has_numbers, rows)) or rows
    return rows[len(rows) // 2 :]


def counts_up(cells: list[str]) -> bool:
    return any(cells == [str(n) for n in range(first, first + len(cells))] for first in (0, 1))


def separator(file: Path, head: Iterable[str], decimal: str | None) -> str:
    lines = [
        re.sub(r'"[^"]*"', "0", line.strip(" \r\n")) for line in head if line.strip("\t\r\n,;")
    ]
    body = later_half(lines, re.compile(r"^[-+\d.]|^[^#].*[\t;|,] *[-+.]?\d").match) or [""]
    if all(_PLAIN.fullmatch(word) for line in body for word in line.split(" ") if word):
        return _between_numbers(file, lines, body, decimal)
    marks = [mark for mark in "\t;|," if 2 * sum(mark in line for line in body) >= len(body)]
    if marks[1:] and not any(re.search(r"[^\d\t;|-],|,\D", line) for line in body):
        marks = [mark for mark in marks if mark != ","]  # They are decimal commas.
    # A cell of text may hold another mark, but then the header lacks it.
    spread = {mark: sum(mark in line for line in lines) for mark in marks}
    marks = [mark for mark in marks if spread[mark] == max(spread.values())]
    if marks[1:]:
        readings = ((f"split at {mark!r}", "separator", mark) for mark in marks)
        raise CalibrationError(f"{file}: {body[-1][:40]!r} {either(*readings)}.")
    # Words alone may well be one label, such as "great dane".
    is_spaced = all(re.search(r"(\d|\.\w+) +\S|\S +[-+.]?\d", line) for line in body)
    return marks[0] if marks else " " if is_spaced else ","


def _between_numbers(file: Path, lines: list[str], body: list[str], decimal: str | None) -> str:
    """For lines such as `512,300` and `1 234,5`, which may be one number or several."""
    mark = " " if any(" " in line for line in body) else ","
    numbers = [line for line in lines if _PLAIN.fullmatch(line)]
    pairs = [line for line in numbers if "," in line]
    if mark == " ":
        is_open = all(re.fullmatch(r"-?\d{1,3}( \d{3})+,\d+", line) for line in body)
    else:
        above = "".join(lines[: lines.index(numbers[0])][-1:]) if pairs else ""
        is_ragged = len(pairs) < len(numbers)
        if decimal == "," or (is_ragged and above and "," not in above and not decimal):
            return ";"
        has_signs = is_ragged or any(re.search(r",0\d", line) for line in pairs)
        is_open = bool(pairs) and not decimal and ("," not in above if above else has_signs)
    if is_open:
        one = ("one number", "decimal", ",") if mark == "," else ("one number", "separator", ";")
        text = (pairs or body)[0]
        raise CalibrationError(f"{file}: {text!r} {either(one, ('several', 'separator', mark))}.")
    return mark


def is_header(file: Path, line: int, rows: list[list[str]]) -> bool:
    """Wavelengths, or pandas' 0, 1, 2, show by being unlike the rows below."""
    columns = [column for column, cell in enumerate(rows[0]) if _PLAIN.fullmatch(cell)]
    picked = [
        [row[n] for n in columns if n < len(row) and _PLAIN.fullmatch(row[n])] for row in rows
    ]
    names, count = picked[0], len(columns)
    below = [row for row in picked if len(row) == count and row != names]
    if not (names and below and len(set(names)) == count):
        return False
    values = np.char.replace(
        np.char.replace([names, *below], ",", "."), "\N{MINUS SIGN}", "-"
    ).astype(float)
    steps, first, rest = np.diff(values), values[0], values[1:]
    is_count = count > 1 and names[0] == "0" and counts_up(names)
    is_even = np.logical_and(count > 2, np.isclose(steps, steps[:, :1]).all(axis=1))
    is_sorted = (count > 5) & (np.abs(np.sign(steps).sum(axis=1)) == count - 1)
    # Few rows say little of the spread.
    margin = 3 * np.ptp(rest, axis=0) if len(rest) >= 8 else 5 * np.abs(rest).max(axis=0)
    is_far = (first < rest.min(axis=0) - margin) | (first > rest.max(axis=0) + margin)
    is_series = any(each[0] and each[1:].mean() < 0.5 for each in (is_even, is_sorted))
    is_apart = is_far.mean() > 0.5 and (len(rest) > 1 or count > 2)
    if not (is_series or is_apart or (is_count and count == 2)):
        return False
    pairs = zip(rows[0], rows[-1], strict=False)
    has_name = any(
        is_label_column(a) or (_PLAIN.match(b) and not _PLAIN.match(a)) for a, b in pairs
    )
    if has_name or (is_count and (rest % 1).any()):
        return True
    readings = either(("a header", "header", True), ("a sample", "header", False))
    raise CalibrationError(f"{file}, row {line}: {', '.join(rows[0])[:40]!r} {readings}.")
