"""Reads the labels that a folder keeps in a file of their own, such as `labels.csv`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from neutron_recipes.data.formats import npy, pt, tables
from neutron_recipes.data.formats.table_layout import SEPARATORS, folded, looks_numeric, read_rows
from neutron_recipes.data.names import is_label_column, words_of
from neutron_recipes.data.reading import Reading
from neutron_recipes.data.unpickling import load_without_code
from neutron_recipes.errors import CalibrationError

# Not `labels.txt`, which by custom lists the classes.
ENDINGS = (*npy.ENDINGS, *pt.ENDINGS, ".csv", ".tsv")


class LabelFile:
    """Hands out labels: by file name if it has names, and otherwise in the order of reading."""

    def __init__(self, path: Path, files: Sequence[Path], reading: Reading) -> None:
        self._path = path
        self._was_asked = False
        self._by_file: dict[Path, Any] = {}
        self._queue: Iterator[Any] = iter(())
        if path.suffix.lower() in tables.ENDINGS:
            rows = _rows(path)
            self._by_file = _by_name(path, rows, files, reading)
            if self._by_file:
                return
            labels: Any = _in_order(path, rows, reading)
        elif path.suffix.lower() in npy.ENDINGS:
            labels = next(npy.stored_arrays(path)).load()
        else:
            labels = load_without_code(path, CalibrationError)
        if not isinstance(labels, (list, tuple)) and not getattr(labels, "shape", ()):
            self._by_file = dict.fromkeys(files, labels)
            return
        if len(labels) == len(reading.classes) != len(files):
            self._by_file = dict.fromkeys(files)  # It lists the class folders.
            return
        _check_order(path, files)
        if len(labels) == len(files) > 1:
            self._by_file = dict(zip(files, labels, strict=True))
        else:
            self._queue = iter(labels)

    def take(self, file: Path, count: int) -> Any:
        """The labels of the next `count` rows, which are from `file`."""
        self._was_asked = True
        if self._by_file:
            return self._by_file[file]
        labels = [label for _, label in zip(range(count), self._queue, strict=False)]
        if len(labels) < count:
            raise CalibrationError(f"{self._path} has too few labels: they run out in {file}.")
        return labels

    def check_used_up(self) -> None:
        if self._was_asked and (left := sum(1 for _ in self._queue)):
            raise CalibrationError(f"{self._path} has {left} more labels than there are samples.")


def _rows(path: Path) -> list[list[str]]:
    for separator in SEPARATORS:
        rows = [row.cells for row in read_rows(path, separator)]
        if 2 * sum(len(row) > 1 for row in rows) > len(rows):
            break
    return rows


def _named_column(path: Path, rows: list[list[str]], reading: Reading) -> tuple[int, int] | None:
    """The row of the header, and the column of the labels."""
    wanted = reading.options.label_column
    for position, row in enumerate(rows[:10]):
        for column, cell in enumerate(row if len(row) >= len(rows[-1]) else ()):
            is_usual = is_label_column(cell) and not any(map(str.isdigit, words_of(cell)))
            if folded(cell) == folded(wanted) if wanted else is_usual:
                return position, column
    if wanted:
        raise CalibrationError(f"{path} has no column {wanted!r}.")
    return None


def _by_name(
    path: Path, rows: list[list[str]], files: Sequence[Path], reading: Reading
) -> dict[Path, str]:
    named = _named_column(path, rows, reading)
    width = len(rows[-1]) if rows else 0
    label_column = named[1] if named else width - 1
    rows = [row for row in rows if len(row) > label_column]
    for column in (each for each in range(width) if each != label_column):
        labels = {}
        for row in (row for row in rows if len(row) > column):
            key = row[column].replace("\\", "/").casefold()
            labels[key] = row[label_column]
            labels.setdefault(key.rpartition("/")[2], row[label_column])
        found = {
            file: next((labels[key] for key in _keys(file, path.parent) if key in labels), "")
            for file in files
        }
        if all(found.values()):
            return found
        # Numbers that match some names may be a mere row count.
        if any(label and not file.stem.isdigit() for file, label in found.items()) or any(
            file.name.casefold() in labels for file in files
        ):
            missing = next(file for file, label in found.items() if not label)
            raise CalibrationError(f"{path} has no label for {missing}.")
    return {}


def _keys(file: Path, folder: Path) -> list[str]:
    relative = file.relative_to(folder)
    tails = ["/".join(file.parts[-count:]) for count in range(len(file.parts), 0, -1)]
    keys = [relative.as_posix(), *tails, relative.with_suffix("").as_posix(), file.stem]
    return [key.casefold() for key in keys]


def _in_order(path: Path, rows: list[list[str]], reading: Reading) -> list[str]:
    if named := _named_column(path, rows, reading):
        position, column = named
        labels = ["".join(row[column : column + 1]) for row in rows[position + 1 :]]
    else:
        labels = [row[-1] for row in rows]
        has_header = labels and not looks_numeric(labels[0]) and all(map(looks_numeric, labels[1:]))
        labels = labels[1:] if has_header else labels
    if "" in labels:
        raise CalibrationError(f"{path} has no label for sample {labels.index('')}.")
    return labels


def _check_order(path: Path, files: Sequence[Path]) -> None:
    def by_number(file: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.as_posix())

    if sorted(files, key=Path.as_posix) != sorted(files, key=by_number):
        raise CalibrationError(
            f"{path} lists labels in order, but the files beside it have two orders: as text, 10 "
            "comes before 2. Pad their numbers with zeros, or list names and labels in labels.csv."
        )
