"""Reads a CSV or TSV table, as one sample to a row or as windows of rows."""

import collections
import itertools
import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutron_recipes.data.formats.cells import Row, Table
from neutron_recipes.data.formats.label_tables import choose_label_column
from neutron_recipes.data.formats.table_numbers import NumberParser, looks_numeric
from neutron_recipes.data.names import folded, is_label_column, words_of
from neutron_recipes.data.preparation import Preparation
from neutron_recipes.data.reading import Reading, counted, listed
from neutron_recipes.data.samples import Record, squeezed
from neutron_recipes.data.windows import Window, cut, window_for
from neutron_recipes.data.wording import option
from neutron_recipes.errors import CalibrationError

ENDINGS = (".csv", ".tsv", ".tab", ".txt")

_BLOCK_ROWS = 256
_CLOCKS = {"time", "timestamp", "date", "datetime", "t", "ts", "index", "idx", "id", "unnamed"}
_CLOCK_UNITS = {"s", "m", "u", "n", "sec", "second", "stamp", "utc", "elapsed", "0"}


def read(file: Path, index: int, reading: Reading) -> Iterator[Record]:
    table = Table(file, reading)
    usual = min(row.count_numbers() for row in table.body)

    def is_values(row: Row) -> bool:
        is_whole = len(row.cells) >= table.width or looks_numeric(row.cells[0])
        return is_whole and 2 * row.count_numbers() > usual and not row.cells[0].startswith("# ")

    table.find_header(is_values, may_be_numbers=True)
    label_column = _label_column(table, reading)
    columns = _input_columns(table, label_column, index, reading)
    window = _window(table, columns, index, reading)
    steps = [f"take the columns {', '.join(table.names[column] for column in columns)}"]
    reading.prepared.setdefault(
        index,
        Preparation.normalized(
            "table", steps, reading.options, len(columns), {"WINDOW": window.length}
        ),
    )
    head = [cell for column in columns for cell in table.first_cells(column)]
    parser = NumberParser(table.separator, head, reading.options.decimal)
    # Holds the rows from `dropped` on, which are those that a window may still need.
    rows: collections.deque[Row] = collections.deque()
    dropped, used = 0, 0

    def number(row: Row, column: int) -> float:
        cell = table.cell(row, column)
        try:
            return parser.parse(cell)
        except ValueError as error:
            raise CalibrationError(f"{table.place(row, column)}: {cell!r} {error}.") from None

    def blocks() -> Iterator[NDArray[Any]]:
        values = table.rows()
        while block := list(itertools.islice(values, _BLOCK_ROWS)):
            rows.extend(block)
            yield np.array([[number(row, column) for column in columns] for row in block])

    for start, values in cut(blocks(), window, file, index, reading):
        for _ in range(start - dropped):
            rows.popleft()
        used += min(window.length, start - dropped if used else window.length)
        dropped, label = start, None
        if reading.wants_labels and label_column is not None:
            own_rows = itertools.islice(rows, window.length)
            label = statistics.mode(table.cell(row, label_column) for row in own_rows)
        yield Record(f"the sample at row {rows[0].line} of {file}", (values,), label)
    reading.passed_over["in no window"] += dropped + len(rows) - used


def _label_column(table: Table, reading: Reading) -> int | None:
    if reading.options.label_column:
        return table.find(reading.options.label_column)
    inputs = set(map(folded, reading.options.columns or ()))
    named = [
        column
        for column, name in enumerate(table.names)
        if is_label_column(name) and folded(name) not in inputs
    ]
    return choose_label_column(table, named) if named and reading.wants_labels else None


def _input_columns(
    table: Table, label_column: int | None, index: int, reading: Reading
) -> list[int]:
    if reading.options.columns:
        return [table.find(name) for name in reading.options.columns]
    columns = [
        column
        for column in range(len(table.names))
        if column != label_column and _is_measurement(table, column, reading)
    ]
    names = [folded(table.names[column]) for column in columns]
    first, first_names = reading.first_tables.setdefault(index, (table.file, names))
    if names == first_names:
        return columns
    if sorted(names) != sorted(first_names):
        raise CalibrationError(
            f"{table.file} has the columns {listed(names)}, but {first} has {listed(first_names)}. "
            f"Name the model's with {option('columns')}."
        )
    return [table.find(name) for name in first_names]


def _is_measurement(table: Table, column: int, reading: Reading) -> bool:
    name, cells = table.names[column], table.first_cells(column)
    words = set(words_of(name)) - _CLOCK_UNITS
    is_clock = bool(words) and words <= _CLOCKS and name != "T"  # T is a temperature.
    if table.header and (not name or is_clock or is_label_column(name)):
        return False
    if cells and not any(map(looks_numeric, cells)):
        reading.warn_once(
            f"column {name}",
            f"Column {name} of {table.file} holds text, such as {cells[0]!r}, so it is left out. "
            f"To choose the columns, use {option('columns')} and {option('label_column')}.",
        )
        return False
    return bool(cells or table.header)


def _window(table: Table, columns: list[int], index: int, reading: Reading) -> Window:
    row_shape = reading.form.row_shapes[index]
    names = listed(table.names[column] for column in columns)
    reading.note(f"{'column' if len(columns) == 1 else 'columns'} {names}")
    if len(columns) == math.prod(row_shape):
        return Window(1, is_channels_first=False)
    window = window_for(row_shape, len(columns))
    if window is None:
        raise CalibrationError(
            f"{table.file} has {counted(len(columns), 'column')} of values ({names}), which fill "
            f"input {index}, of shape {reading.form.specs[index].shape}, neither by row nor in "
            f"windows. Pick the model's with {option('columns')}."
        )
    if squeezed(row_shape) == (len(columns), len(columns)):
        reading.warn_once(
            "axes",
            f"Both axes of input {index} match the {len(columns)} columns of {table.file}. The "
            f"first is taken for them, as in Conv1d. Otherwise, use {option('preprocess')}.",
        )
    return window
