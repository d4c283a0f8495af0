"""Reads a `.npy` array a slice at a time. A memory map would keep every page that it has read."""

import math
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from neutron_recipes.errors import CalibrationError


class StoredArray:
    """An array in a file or an archive, of which only the header has been read."""

    def __init__(self, open_stream: Callable[[], IO[bytes]], origin: str) -> None:
        self._open = open_stream
        self.origin = origin
        with open_stream() as stream:
            self.shape, self._is_fortran, self.dtype = self._read_header(stream)

    def load(self) -> NDArray[Any]:
        with self._open() as stream:
            self._read_header(stream)
            if self._is_fortran:
                return self._read(stream, self.shape[::-1]).T
            return self._read(stream, self.shape)

    def slices(self) -> Iterator[NDArray[Any]]:
        """The array along its first axis."""
        if self._is_fortran:
            yield from self.load()
            return
        with self._open() as stream:
            self._read_header(stream)
            for _ in range(self.shape[0]):
                yield self._read(stream, self.shape[1:])

    def _read_header(self, stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        try:
            if npy_format.read_magic(stream) == (1, 0):
                return npy_format.read_array_header_1_0(stream)
            return npy_format.read_array_header_2_0(stream)
        except ValueError as error:
            raise CalibrationError(f"{self.origin} is not a NumPy array: {error}") from error

    def _read(self, stream: IO[bytes], shape: tuple[int, ...]) -> NDArray[Any]:
        if self.dtype.hasobject:
            raise CalibrationError(f"{self.origin} holds pickled objects, which are never loaded.")
        size = math.prod(shape) * self.dtype.itemsize
        data = stream.read(size)
        if len(data) < size:
            raise CalibrationError(f"{self.origin} is cut short of its shape, {self.shape}.")
        return np.frombuffer(data, self.dtype).reshape(shape)
