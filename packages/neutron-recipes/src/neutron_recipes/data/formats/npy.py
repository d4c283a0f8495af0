"""Reads `.npy` arrays a slice at a time. A memory map would keep every page that it has read."""

import contextlib
import itertools
import math
import tokenize
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from neutron_recipes.data.items import could_label
from neutron_recipes.data.reading import Reading
from neutron_recipes.data.samples import Record
from neutron_recipes.errors import CalibrationError

ENDINGS = (".npy",)


class StoredArray:
    """An array in a stream of `size` bytes, of which only the header has been read."""

    def __init__(
        self, open_stream: Callable[[], IO[bytes]], origin: str, size: int, offset: int = 0
    ) -> None:
        self._open = open_stream
        self._size = size
        self.origin = origin
        with open_stream() as stream:
            stream.seek(offset)
            self.shape, self._is_fortran, self.dtype = self._read_header(stream)
            self._start = stream.tell()
        self.end = self._start + math.prod(self.shape) * self.dtype.itemsize

    def load(self) -> NDArray[Any]:
        with self._values() as stream:
            if self._is_fortran:
                return self._read(stream, self.shape[::-1]).T
            return self._read(stream, self.shape)

    def slices(self) -> Iterator[NDArray[Any]]:
        """The array along its first axis."""
        if self._is_fortran:
            yield from self.load()
            return
        with self._values() as stream:
            for _ in range(self.shape[0]):
                yield self._read(stream, self.shape[1:])

    @contextlib.contextmanager
    def _values(self) -> Iterator[IO[bytes]]:
        if self.dtype.hasobject:
            raise CalibrationError(f"{self.origin} holds pickled objects, which are never loaded.")
        if self.end > self._size:
            raise CalibrationError(f"{self.origin} is cut short of its shape, {self.shape}.")
        with self._open() as stream:
            stream.seek(self._start)
            yield stream

    def _read_header(self, stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        try:
            is_first_version = npy_format.read_magic(stream) == (1, 0)
            if is_first_version:
                header = npy_format.read_array_header_1_0(stream)
            else:
                header = npy_format.read_array_header_2_0(stream)
        except (ValueError, SyntaxError, tokenize.TokenError) as error:
            raise CalibrationError(f"{self.origin} is not a NumPy array: {error}") from error
        if min(header[0], default=0) < 0:
            raise CalibrationError(f"{self.origin} is damaged: its shape is {header[0]}.")
        return header

    def _read(self, stream: IO[bytes], shape: tuple[int, ...]) -> NDArray[Any]:
        data = stream.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)


def stored_arrays(file: Path) -> Iterator[StoredArray]:
    """Every array of a file: each `np.save` into an open file adds one."""
    size, offset = file.stat().st_size, 0
    for number in itertools.count():
        origin = f"array {number} of {file}" if number else str(file)
        array = StoredArray(lambda: file.open("rb"), origin, size, offset)
        yield array
        offset = array.end
        # The length of pickled objects is not in the header.
        if offset >= size or array.dtype.hasobject:
            return


def read(file: Path, index: int, reading: Reading) -> Iterator[Record]:
    form = reading.form
    arrays = stored_arrays(file)
    current: StoredArray | None = next(arrays)
    while current is not None:
        labels, following = None, next(arrays, None)
        while (
            following is not None
            and form.fits(following.shape, index) < form.fits(current.shape, index)
            and could_label(following, current, form)
        ):
            labels, following = labels or following, next(arrays, None)
        yield from read_arrays([current], labels, current.origin, reading, first_input=index)
        current = following


def read_arrays(
    arrays: Sequence[StoredArray],
    labels: StoredArray | None,
    origin: str,
    reading: Reading,
    first_input: int = 0,
) -> Iterator[Record]:
    """The samples in one array for each input."""
    form, by_input = reading.form, list(enumerate(arrays, first_input))
    labels = labels if reading.wants_labels else None
    for index, array in by_input:
        form.check_shape(array.shape, index, array.origin)
    is_single = any(form.is_single(array.shape, index) for index, array in by_input)
    if is_single or len({array.shape[0] for array in arrays}) > 1:
        yield Record(origin, tuple(array.load() for array in arrays), labels and labels.load())
        return
    rows = zip(*(array.slices() for array in arrays), strict=True)
    each_label = _each_label(labels, arrays[0].shape[0], origin)
    for number, (values, label) in enumerate(zip(rows, each_label, strict=True)):
        yield Record(f"sample {number} of {origin}", values, label)


def _each_label(labels: StoredArray | None, count: int, origin: str) -> Iterable[Any]:
    if labels is None or not labels.shape:
        return itertools.repeat(labels and labels.load(), count)
    if labels.shape[0] != count:
        raise CalibrationError(
            f"{origin} has {count} samples, but {labels.origin} has {labels.shape[0]} labels."
        )
    return (label[None] for label in labels.slices())
