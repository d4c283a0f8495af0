"""The public description of how to read a file or a folder."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import Any

from neutron_recipes.errors import ConfigError, ConfigTypeError


@dataclass(frozen=True)
class DataFiles:
    """A file or a folder of samples, with options for reading it. It goes wherever a path does.

    Attributes:
        path: The file or the folder.
        mean: Subtracted from images (once they are 0..1), tables and recordings. One value, or
            one for each channel or column.
        std: Divides them after that.
        columns: The columns of a table that the model takes, in its order, in any letter case.
        label_column: The column of a table that holds the labels.
        hop: The rows or frames from one window's start to the next. By default, its length.
        arrays: The arrays of a `.npz` or `.pt` file that the model takes.
        preprocess: Takes each file's `Path` and returns its samples, in place of our readers.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    columns: str | Sequence[str] | None = None
    label_column: str | None = None
    hop: int | None = None
    arrays: str | Sequence[str] | None = None
    preprocess: Callable[[Path], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, (str, os.PathLike)):
            raise ConfigTypeError(f"DataFiles takes a path; got {type(self.path).__name__}.")
        for name, tidy in _TIDIERS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, tidy(name, value))

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def given_options(self) -> list[str]:
        """The names of the options that are set."""
        return [each.name for each in fields(self)[1:] if getattr(self, each.name) is not None]


def option(name: str) -> str:
    """An option, as a message names it for users of the command and of the library."""
    return f"--{name.replace('_', '-')} ({name}= of DataFiles)"


def _several(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _numbers(name: str, value: Any) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, _several(value)))
    except (TypeError, ValueError):
        raise ConfigTypeError(
            f"{name} must be a number or a list of them; got {value!r}."
        ) from None
    if not numbers or not all(map(math.isfinite, numbers)):
        raise ConfigError(f"{name} must hold finite numbers; got {value!r}.")
    if name == "std" and min(numbers) <= 0:
        raise ConfigError(f"std must be above 0; got {value!r}.")
    return numbers


def _names(name: str, value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else _several(value)
    if not names:
        raise ConfigError(f"{name} is empty. Name at least one, or leave it out.")
    return tuple(_name(name, each) for each in names)


def _name(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ConfigTypeError(f"{name} takes names, as strings; got {value!r}.")
    if not value.strip():
        raise ConfigError(f"{name} has an empty name.")
    return value.strip()


def _count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise ConfigTypeError(f"{name} must be a whole number; got {value!r}.")
    if int(value) < 1:
        raise ConfigError(f"{name} must be at least 1; got {value}.")
    return int(value)


def _function(name: str, value: Any) -> Any:
    if not callable(value):
        raise ConfigTypeError(f"{name} must be a function; got {type(value).__name__}.")
    return value


_TIDIERS: dict[str, Callable[[str, Any], Any]] = {
    "mean": _numbers,
    "std": _numbers,
    "columns": _names,
    "label_column": _name,
    "hop": _count,
    "arrays": _names,
    "preprocess": _function,
}
