"""Reads a table of labels: which column names the files, and which one has the labels."""

import collections
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from neutron_recipes.data.formats.cells import Row, Table
from neutron_recipes.data.formats.doubts import counts_up
from neutron_recipes.data.formats.table_numbers import looks_numeric
from neutron_recipes.data.labels import as_number
from neutron_recipes.data.names import folded, is_label_column, is_name_column, is_split
from neutron_recipes.data.reading import Reading, listed
from neutron_recipes.data.wording import option
from neutron_recipes.errors import CalibrationError

_ENDING = re.compile(r"\.[a-z][a-z0-9]{1,3}$", re.IGNORECASE)


def read(path: Path, files: Sequence[Path], reading: Reading) -> dict[Path, str] | list[str]:
    """By file if the table names files, and otherwise in its own order."""
    table, find = Table(path, reading), _finder(files, path.parent)
    names, wanted = _name_column(table, find), reading.options.label_column
    words = {cell for row in table.head for cell in row.cells}
    if names is None and len(table.head) < len(files) and set() < set(reading.classes) <= words:
        return list(reading.classes)  # It lists the class folders.
    titles = (r for r in table.head[:10] for c in r.cells if _is_title_of_labels(c, wanted))
    title = next((row.line for row in titles if len(row.cells) >= table.width), 0)

    def is_values(row: Row) -> bool:
        is_full, has_numbers = len(row.cells) >= table.width, bool(row.count_numbers())
        if names is None:
            return (
                is_full and row.line > title and has_numbers >= bool(table.body[-1].count_numbers())
            )
        name = row.cell(names)
        is_like_values = (
            is_full and has_numbers and not (counts_up(row.cells) or is_name_column(name))
        )
        return bool(find(name) or _ENDING.search(name) or is_like_values)

    table.find_header(is_values, may_be_numbers=False)
    rows = list(table.rows())
    labels = (
        [table.cell(r, table.find(wanted)) for r in rows] if wanted else _labels(table, names, rows)
    )
    for column, name in enumerate(table.names if names is None else ()):
        if is_name_column(name) and not counts_up(cells := [row.cell(column) for row in rows]):
            # Its names fit no file, so the order of the rows means nothing.
            names = names if cells == labels else column
    if names is None:
        return labels
    by_file: dict[Path, str] = {}
    for row, label in zip(rows, labels, strict=True):
        found, place = find(row.cell(names)), f"{table.place(row, names)}: {row.cell(names)!r}"
        if len(found) != 1:
            raise CalibrationError(f"{place} names {listed(found) or 'none of the samples'}.")
        if folded(by_file.setdefault(found[0], label)) != folded(label):
            raise CalibrationError(f"{place} has two labels: {by_file[found[0]]} and {label}.")
    if missing := [file for file in files if file not in by_file]:
        raise CalibrationError(f"{path} has no label for {listed(missing)}.")
    return by_file


def choose_label_column(table: Table, columns: Sequence[int]) -> int:
    """Of a class's name and its number, the number is what the model was trained on."""
    cells = {column: table.first_cells(column) for column in columns}
    numeric = [column for column in columns if all(map(looks_numeric, cells[column]))]
    classes = len(set(zip(*cells.values(), strict=False)))
    agree = all(is_label_column(table.names[n]) and len(set(cells[n])) == classes for n in columns)
    if len(columns) == 1 or (len(numeric) == 1 and agree):
        return (numeric or columns)[0]
    readings = " or ".join(f"{table.names[n]} ({listed(cells[n][:3])})" for n in columns[:8])
    advice = f"may have its labels in column {readings}. Name it with {option('label_column')}"
    raise CalibrationError(f"{table.file} {advice if columns else 'has no column of labels'}.")


def _labels(table: Table, names: int | None, rows: list[Row]) -> list[str]:
    columns = {n: table.first_cells(n) for n in range(len(table.names)) if n != names}
    named = [n for n in columns if _is_title_of_labels(table.names[n], None)]
    free = [n for n, cells in columns.items() if not all(map(is_split, cells))]
    # An index of the rows is no label, unless there is nothing else.
    free = [n for n in free if n or len(rows) < 3 or not counts_up(columns[n])] or free
    hot = [[as_number(row.cell(column)) for column in free] for row in rows]
    if free[1:] and not named and all(each.count(0) == len(free) - 1 and 1 in each for each in hot):
        return [str(each.index(1)) for each in hot]
    column = choose_label_column(table, named or free)
    return [table.cell(row, column) for row in rows]


def _is_title_of_labels(cell: str, wanted: str | None) -> bool:
    """`class_1` is a label itself, or one column of one-hot labels."""
    is_named = folded(cell) == folded(wanted) if wanted else is_label_column(cell)
    return is_named and not (looks_numeric(cell) if wanted else any(map(str.isdigit, cell)))


def _name_column(table: Table, find: Callable[[str], list[Path]]) -> int | None:
    def score(column: int) -> int:
        cells = [row.cell(column) for row in table.head]
        if endings := sum(bool(_ENDING.search(cell)) for cell in cells):
            return endings + sum(bool(find(cell)) for cell in set(cells))
        # The labels 0 and 1 do not name the files 0.png and 1.png.
        found = [cell for cell in cells if find(cell)]
        are_labels = len(set(found)) < len(found) and all(map(looks_numeric, found))
        return 0 if are_labels or table.width == 1 else len(set(found))

    columns = [
        n for n in range(table.width) if not _is_title_of_labels(table.head[0].cell(n), None)
    ]
    return max(filter(score, columns), key=score, default=None)


def _finder(files: Sequence[Path], folder: Path) -> Callable[[str], list[Path]]:
    """Finds files by a longer or shorter path, and with their ending, another, or none."""
    whole: dict[str, list[Path]] = collections.defaultdict(list)
    ends: dict[str, list[Path]] = collections.defaultdict(list)
    for file in files:
        path = file.relative_to(folder)
        for tails in map(_tails, {path.as_posix(), path.with_suffix("").as_posix()}):
            for tail in tails:
                (whole if tail == tails[0] else ends)[tail].append(file)

    def find(name: str) -> list[Path]:
        spellings = (_tails(name), _tails(_ENDING.sub("", name)))
        found = (f for tails in spellings for f in (*map(whole.get, tails), ends.get(tails[0])))
        return next(filter(None, found), [])

    return find


def _tails(path: str) -> list[str]:
    # A spreadsheet drops the zeros of 007.
    parts = [re.sub(r"^0+(?=\d+$)", "", part) for part in re.split(r"[/\\]", folded(path))]
    return ["/".join(parts[start:]) for start in range(len(parts))]
