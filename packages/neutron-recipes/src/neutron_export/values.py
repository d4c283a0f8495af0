"""The kinds of value that the command's arguments take."""

import csv
import math
import re
from argparse import ArgumentTypeError
from pathlib import Path
from typing import NamedTuple

_DTYPES = ("float32", "int64", "int32", "int16", "int8", "uint8", "bool")


class InputShape(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        sizes = ",".join(map(str, self.shape))
        return sizes if self.dtype == "float32" else f"{sizes}:{self.dtype}"


class Reference(NamedTuple):
    """An object in a Python file or module."""

    location: str
    name: str

    @property
    def is_file(self) -> bool:
        return self.location.endswith(".py")

    def __str__(self) -> str:
        return f"{self.location}:{self.name}"


def input_shape(text: str) -> InputShape:
    sizes, _, dtype = text.partition(":")
    parts = re.split(r"\s*[,x]\s*", sizes.strip("()[], "))
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise ArgumentTypeError(f"{text!r} is not a list of positive sizes, such as 1,3,32,32")
    if dtype and dtype not in _DTYPES:
        raise ArgumentTypeError(f"the type {dtype!r} is not one of {', '.join(_DTYPES)}")
    return InputShape(tuple(map(int, parts)), dtype or "float32")


def reference(text: str) -> Reference:
    location, _, name = text.rpartition(":")
    found = Reference(location, name)
    if not _is_dotted_name(name) or not (found.is_file or _is_dotted_name(location)):
        raise ArgumentTypeError(f"{text!r} is neither file.py:name nor package.module:name")
    return Reference(str(existing_file(location)), name) if found.is_file else found


def model(text: str) -> Reference | Path:
    if text.lower().endswith(".pt2"):
        return existing_file(text)
    if text.lower().endswith((".pt", ".pth", ".safetensors")):
        raise ArgumentTypeError(
            f"{text!r} is not a .pt2 file. Name the model as file.py:name, and pass its state "
            "dict with --weights"
        )
    return reference(text)


def finite_number(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ArgumentTypeError(f"{text!r} is not a finite number")
    return value


def numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(finite_number, re.split(r"\s*,\s*|\s+", text.strip("()[], "))))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a list of numbers, such as 0.5,0.4,0.4") from None


def positive_numbers(text: str) -> tuple[float, ...]:
    if min(numbers(text)) <= 0:
        raise ArgumentTypeError(f"{text!r} must be above 0, and have decimal points, not commas")
    return numbers(text)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def names(text: str) -> tuple[str, ...]:
    """Quotes keep a comma inside a name, as in a CSV file."""
    found = tuple(name.strip() for row in csv.reader(text.splitlines()) for name in row)
    if not found or not all(found):
        raise ArgumentTypeError(f"{text!r} is not a list of names, such as ax,ay,az")
    return found


def existing_path(text: str) -> Path:
    path = Path(text).expanduser()
    if not text or not path.exists():
        raise ArgumentTypeError(f"{text!r} does not exist")
    return path


def existing_file(text: str) -> Path:
    path = existing_path(text)
    if not path.is_file():
        raise ArgumentTypeError(f"{text!r} is not a file")
    return path


def new_file(text: str) -> Path:
    path = Path(text).expanduser()
    if path.exists() and not path.is_file():
        raise ArgumentTypeError(f"{text!r} exists and is not a regular file")
    if not path.resolve().parent.is_dir():
        raise ArgumentTypeError(f"the folder of {text!r} does not exist")
    return path


def report_file(text: str) -> Path:
    if Path(text).suffix.lower() not in (".json", ".html", ".htm"):
        raise ArgumentTypeError(f"{text!r} must end in .json or .html")
    return new_file(text)


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))
