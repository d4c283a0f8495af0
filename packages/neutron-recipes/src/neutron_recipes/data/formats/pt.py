"""Reads samples that `torch.save` wrote."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from neutron_recipes.data.items import unpack_content
from neutron_recipes.data.reading import Reading
from neutron_recipes.data.samples import Record
from neutron_recipes.data.unpickling import class_left_out, load_without_code
from neutron_recipes.errors import CalibrationError

ENDINGS = (".pt", ".pth")


def read(file: Path, index: int, reading: Reading) -> Iterator[Record]:
    content = load_without_code(file, CalibrationError)
    if name := _pickled_sample(content):
        raise CalibrationError(
            f"{file} is not a file of plain tensors: it holds a {name}, and pickled code is never "
            "loaded. Save the tensors themselves."
        )
    if len(reading.form.specs) > 1 and not isinstance(content, (list, tuple, Mapping)):
        # One input of several, from a sample's folder.
        yield Record(str(file), (content,))
    else:
        yield from unpack_content(content, str(file), reading)


def _pickled_sample(content: Any) -> str | None:
    is_list = isinstance(content, (list, tuple)) and content
    return class_left_out(content[0] if is_list else content)
