"""Cuts a series, such as a log or a recording, into windows of an input's shape."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutron_recipes.data.reading import Reading
from neutron_recipes.data.samples import squeezed


class Window(NamedTuple):
    length: int
    is_channels_first: bool


def window_for(row_shape: tuple[int, ...], channels: int) -> Window | None:
    """How a series with so many channels fills an input, if it can."""
    match squeezed(row_shape):
        case (length,) if channels == 1:
            return Window(length, False)
        case (first, length) if first == channels:
            return Window(length, True)
        case (length, last) if last == channels:
            return Window(length, False)
    return None


def cut(
    blocks: Iterable[NDArray[Any]], window: Window, file: Path, index: int, reading: Reading
) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each window's start and values, from blocks of the shape (time, channels)."""
    length, hop = window.length, reading.options.hop or window.length
    if length > 1:
        reading.note(f"in windows of {length:,}" + (f" every {hop:,}" if hop != length else ""))
    held: NDArray[Any] | None = None
    start = end = 0
    for block in blocks:
        block = reading.normalize(block, file)
        held = block if held is None else np.concatenate([held, block])
        end += len(block)
        while start + length <= end:
            values = held[len(held) - (end - start) :][:length]
            values = values.T if window.is_channels_first else values
            yield start, values.reshape(reading.form.row_shapes[index])
            start += hop
        held = held[len(held) - max(end - start, 0) :]
    if start == 0:
        reading.skipped.append(f"{file.name} (only {end:,} of a window's {length:,} steps)")
        reading.warn_once(
            "short",
            f"{file} is {end:,} steps long, and the model's window is {length:,}. Files that are "
            "this short give no sample.",
        )
