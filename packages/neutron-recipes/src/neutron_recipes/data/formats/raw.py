"""Reads a file that holds one sample's bytes and nothing else."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from neutron_recipes.data.reading import Reading
from neutron_recipes.data.samples import Record
from neutron_recipes.errors import CalibrationError
from neutron_recipes.inputs.spec import ModelInputSpec

ENDINGS = (".bin", ".raw", "")


def size_of(spec: ModelInputSpec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


def check(files: Sequence[Path], index: int, reading: Reading) -> None:
    spec = reading.form.specs[index]
    for file in files:
        if (size := file.stat().st_size) != size_of(spec):
            raise CalibrationError(
                f"{file} has the wrong size: {size} bytes, where one {spec.dtype} sample of shape "
                f"{spec.shape} has {size_of(spec)}."
            )


def read(file: Path, index: int, reading: Reading) -> Iterator[Record]:
    spec = reading.form.specs[index]
    values = torch.frombuffer(bytearray(file.read_bytes()), dtype=spec.dtype)
    yield Record(str(file), (values.reshape(spec.shape),))
