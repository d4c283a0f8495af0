"""Reads the labels that a folder keeps in a file of their own, such as `labels.csv`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from neutron_recipes.data.formats import label_tables, npy, pt, tables
from neutron_recipes.data.reading import Reading
from neutron_recipes.data.unpickling import load_without_code
from neutron_recipes.data.wording import option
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
            labels: Any = label_tables.read(path, files, reading)
            if isinstance(labels, dict):
                self._by_file = labels
                return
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
            hint = f" If the first is a header, use {option('header', True)}." * (left == 1)
            raise CalibrationError(
                f"{self._path} has {left} more labels than there are samples.{hint}"
            )


def _check_order(path: Path, files: Sequence[Path]) -> None:
    def by_number(file: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.as_posix())

    if sorted(files, key=Path.as_posix) != sorted(files, key=by_number):
        raise CalibrationError(
            f"{path} lists labels in order, but the files beside it have two orders: as text, 10 "
            "comes before 2. Pad their numbers with zeros, or list names and labels in labels.csv."
        )
