"""Reads a CSV or TSV table, as one sample to a row or as windows of rows."""

import collections
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutron_recipes.data.data_files import option
from neutron_recipes.data.formats.table_layout import (
    Layout,
    Row,
    find_layout,
    folded,
    looks_numeric,
    read_rows,
)
from neutron_recipes.data.formats.table_numbers import NumberParser
from neutron_recipes.data.names import is_label_column, words_of
from neutron_recipes.data.reading import Reading, counted, listed
from neutron_recipes.data.samples import Record, squeezed
from neutron_recipes.data.windows import Window, cut, window_for
from neutron_recipes.errors import CalibrationError

ENDINGS = (".csv", ".tsv", ".tab", ".txt")

_BLOCK_ROWS = 256
_CLOCKS = {"time", "timestamp", "date", "datetime", "t", "ts", "index", "idx", "id", "unnamed"}
_CLOCK_UNITS = {"s", "m", "u", "n", "sec", "second", "stamp", "utc", "elapsed", "0"}
_TOTALS = {"total", "totals", "sum", "average"}


def read(file: Path, index: int, reading: Reading) -> Iterator[Record]:
    options = reading.options
    wanted = [*(options.columns or ()), *filter(None, [options.label_column])]
    layout = find_layout(file, wanted)
    label_column = _label_column(file, layout, reading)
    columns = _input_columns(file, layout, label_column, index, reading)
    window = _window(file, layout, columns, index, reading)
    parser = NumberParser(
        layout.separator, [cell for column in columns for cell in _head_cells(layout, column)]
    )
    # Holds the rows from `dropped` on, which are those that a window may still need.
    rows: collections.deque[Row] = collections.deque()
    dropped = 0

    def blocks() -> Iterator[NDArray[Any]]:
        values = _value_rows(file, layout)
        while block := list(itertools.islice(values, _BLOCK_ROWS)):
            rows.extend(block)
            yield np.array([_numbers(file, layout, row, columns, parser) for row in block])

    for start, values in cut(blocks(), window, file, index, reading):
        for _ in range(start - dropped):
            rows.popleft()
        dropped, label = start, None
        if reading.wants_labels and label_column is not None:
            own_rows = itertools.islice(rows, window.length)
            words = collections.Counter(_cell(file, layout, row, label_column) for row in own_rows)
            label = words.most_common(1)[0][0]
        yield Record(f"the sample at row {rows[0].line} of {file}", (values,), label)


def _numbers(
    file: Path, layout: Layout, row: Row, columns: list[int], parser: NumberParser
) -> list[float]:
    if len(row.cells) > layout.width:
        raise CalibrationError(
            f"{file}, row {row.line} has {len(row.cells)} cells, but the table has "
            f"{counted(layout.width, 'column')}."
        )
    numbers = []
    for column in columns:
        cell = _cell(file, layout, row, column)
        try:
            numbers.append(parser.parse(cell))
        except ValueError as error:
            place = _place(file, layout, row, column)
            raise CalibrationError(f"{place}: {cell!r} {error}.") from None
    return numbers


def _value_rows(file: Path, layout: Layout) -> Iterator[Row]:
    for row in read_rows(file, layout.separator):
        # A logger that restarts writes its header again.
        if row.line >= layout.head[0].line and not _is_remark(row, layout):
            yield row


def _is_remark(row: Row, layout: Layout) -> bool:
    first = row.cells[0]
    is_total = first.lower() in _TOTALS and not is_label_column(_name(layout, 0))
    return is_total or row.cells == layout.header or first.startswith("# ")


def _cell(file: Path, layout: Layout, row: Row, column: int) -> str:
    if column >= len(row.cells) or not row.cells[column]:
        raise CalibrationError(f"{_place(file, layout, row, column)}: the cell is empty.")
    return row.cells[column]


def _place(file: Path, layout: Layout, row: Row, column: int) -> str:
    name = _name(layout, column)
    return f"{file}, row {row.line}, column {repr(name) if layout.header else name}"


def _name(layout: Layout, column: int) -> str:
    return layout.header[column] if layout.header else str(column + 1)


def _head_cells(layout: Layout, column: int) -> list[str]:
    rows = (row for row in layout.head if not _is_remark(row, layout))
    return [cell for row in rows for cell in row.cells[column : column + 1] if cell]


def _find(file: Path, layout: Layout, name: str) -> int:
    names = [_name(layout, column) for column in range(layout.width)]
    found = [column for column, each in enumerate(names) if each == name]
    found = found or [column for column, each in enumerate(names) if folded(each) == folded(name)]
    if len(found) == 1:
        return found[0]
    problem = f"{len(found)} columns named" if found else "no column"
    has = listed(names) if layout.header else f"no header, so they are numbered 1 to {layout.width}"
    raise CalibrationError(f"{file} has {problem} {name!r}. It has {has}.")


def _label_column(file: Path, layout: Layout, reading: Reading) -> int | None:
    if reading.options.label_column:
        return _find(file, layout, reading.options.label_column)
    inputs = set(map(folded, reading.options.columns or ()))
    named = (
        column
        for column, name in enumerate(layout.header)
        if is_label_column(name) and folded(name) not in inputs
    )
    return next(named, None)


def _input_columns(
    file: Path, layout: Layout, label_column: int | None, index: int, reading: Reading
) -> list[int]:
    if reading.options.columns:
        return [_find(file, layout, name) for name in reading.options.columns]
    columns = [
        column
        for column in range(layout.width)
        if column != label_column and _is_measurement(file, layout, column, reading)
    ]
    names = [folded(_name(layout, column)) for column in columns]
    first, first_names = reading.first_tables.setdefault(index, (file, names))
    if names == first_names:
        return columns
    if sorted(names) != sorted(first_names):
        raise CalibrationError(
            f"{file} has the columns {listed(names)}, but {first} has {listed(first_names)}. "
            f"Name the model's with {option('columns')}."
        )
    return [_find(file, layout, name) for name in first_names]


def _is_measurement(file: Path, layout: Layout, column: int, reading: Reading) -> bool:
    name, cells = _name(layout, column), _head_cells(layout, column)
    words = set(words_of(name)) - _CLOCK_UNITS
    is_clock = bool(words) and words <= _CLOCKS and name != "T"  # T is a temperature.
    if layout.header and (not name or is_clock or is_label_column(name)):
        return False
    if cells and not any(map(looks_numeric, cells)):
        reading.warn_once(
            f"column {name}",
            f"Column {name} of {file} holds text, such as {cells[0]!r}, so it is left out. To "
            f"choose the columns, use {option('columns')} and {option('label_column')}.",
        )
        return False
    return bool(cells or layout.header)


def _window(file: Path, layout: Layout, columns: list[int], index: int, reading: Reading) -> Window:
    row_shape = reading.form.row_shapes[index]
    names = listed(_name(layout, column) for column in columns)
    reading.note(f"{'column' if len(columns) == 1 else 'columns'} {names}")
    if len(columns) == math.prod(row_shape):
        return Window(1, is_channels_first=False)
    window = window_for(row_shape, len(columns))
    if window is None:
        raise CalibrationError(
            f"{file} has {counted(len(columns), 'column')} of values ({names}), which fill input "
            f"{index}, of shape {reading.form.specs[index].shape}, neither by row nor in windows. "
            f"Pick the model's with {option('columns')}."
        )
    if squeezed(row_shape) == (len(columns), len(columns)):
        reading.warn_once(
            "axes",
            f"Both axes of input {index} match the {len(columns)} columns of {file}. The first is "
            f"taken for the columns, as in Conv1d. Otherwise, use {option('preprocess')}.",
        )
    return window
