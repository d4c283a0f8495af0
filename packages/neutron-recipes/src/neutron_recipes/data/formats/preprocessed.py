"""Leaves a file of any kind to the user's `preprocess` function."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from neutron_recipes.data.items import is_one_item, unpack_content, unpack_item, unpack_list
from neutron_recipes.data.preparation import Preparation
from neutron_recipes.data.reading import Reading
from neutron_recipes.data.samples import Record
from neutron_recipes.errors import CalibrationError


def read(file: Path, index: int, reading: Reading) -> Iterator[Record]:
    function = reading.options.preprocess
    assert function is not None
    name = getattr(function, "__name__", type(function).__name__)
    reading.note(f"through {name}")
    own = Preparation("function", (f"do what the Python function {name} does",))
    reading.prepared = dict.fromkeys(range(len(reading.form.specs)), own)
    origin = f"what preprocess made of {file}"
    with _blaming(file):
        result = function(file)
    if result is None:
        raise CalibrationError(
            f"preprocess returned None for {file}. Return its samples, or [] to skip the file."
        )
    if isinstance(result, Iterator):
        for number, item in enumerate(_blamed(result, file)):
            yield from unpack_item(Record(f"sample {number} of {origin}", item), reading)
    elif isinstance(result, list) and not is_one_item(result, reading.form):
        yield from unpack_list(Record(origin, result), reading)
    elif getattr(result, "shape", ())[:1] != (0,):
        yield from unpack_content(result, origin, reading)


def _blamed(items: Iterator[object], file: Path) -> Iterator[object]:
    with _blaming(file):
        yield from items


@contextlib.contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise CalibrationError(
            f"preprocess failed on {file}: {type(error).__name__}: {error}"
        ) from error
