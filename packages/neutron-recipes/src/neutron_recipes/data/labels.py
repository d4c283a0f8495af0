"""Turns labels, as the data has them, into one number or array for each row."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from neutron_recipes.data.names import HOLES, composed, folded
from neutron_recipes.errors import CalibrationError


def label_each_row(label: Any, count: int, origin: str) -> list[Any]:
    """A word, an array or None for each of `count` rows. A lone label holds for all of them."""
    if label is None:
        return [None] * count
    try:
        # A copy, because a loader may refill its buffer.
        array = np.array(label.numpy(force=True) if isinstance(label, torch.Tensor) else label)
    except (TypeError, ValueError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biufSU":
        raise CalibrationError(
            f"The label of {origin} must be a number, a word or an array of these; "
            f"got {type(label).__name__}."
        )
    if array.ndim == 0:
        array = array.repeat(count)
    elif len(array) != count:
        if count == 1:
            array = array[None]
        elif math.prod(array.shape[:2]) == count:
            array = array.reshape(count, *array.shape[2:])
        else:
            raise CalibrationError(f"{origin} has {count} samples, but {len(array)} labels.")
    if array.size == count:
        array = array.reshape(count)
    if array.dtype.kind not in "SU":
        return list(array)
    if array.ndim > 1:
        raise CalibrationError(f"{origin} has several words for one sample's label.")
    return [
        composed(str(word).strip())
        for word in (np.char.decode(array) if array.dtype.kind == "S" else array)
    ]


def class_names(words: Iterable[str]) -> tuple[str, ...]:
    """The classes in the order of their numbers; none, if the words spell numbers themselves."""
    # "Walk" and "walk" are one class.
    names = {folded(word): word for word in sorted(set(words))}.values()
    others = [name for name in names if as_number(name) is None]
    # As a word, a hole would have all the numbers taken for words, and so numbered anew.
    if len(others) < len(names) and others and all(map(_is_hole, others)):
        raise CalibrationError(f"The labels are numbers, but one is {others[0]!r}.")
    return tuple(sorted(names, key=folded)) if others else ()


def _is_hole(word: str) -> bool:
    return folded(word) in HOLES or word.startswith("#") or folded(word).lstrip("+-") == "inf"


def as_tensor(labels: Sequence[Any], classes: Sequence[str]) -> torch.Tensor | None:
    if any(label is None for label in labels):
        return None
    values = [_value(label, classes) if isinstance(label, str) else label for label in labels]
    if len({np.shape(value) for value in values}) > 1:
        raise CalibrationError("The labels of one batch have different shapes.")
    array = np.array(values)
    is_whole = array.dtype.kind != "f" or (array.ndim == 1 and (array % 1 == 0).all())
    return torch.from_numpy(array.astype(np.int64 if is_whole else np.float32))


def _value(word: str, classes: Sequence[str]) -> Any:
    return list(map(folded, classes)).index(folded(word)) if classes else as_number(word)


def as_number(word: str) -> float | None:
    try:
        number = float(word.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
