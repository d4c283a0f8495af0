"""What the readers share during one pass over the data."""

import collections
import contextlib
import logging
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutron_options.data_files import DataFiles
from neutron_recipes.data.preparation import Preparation
from neutron_recipes.data.samples import SampleFormat
from neutron_recipes.data.wording import option
from neutron_recipes.errors import CalibrationError

logger = logging.getLogger(__name__)

_LISTED = 8


@dataclass
class Reading:
    """The model's needs and the user's options, and an account of what was done to the data."""

    form: SampleFormat
    options: DataFiles = field(default_factory=lambda: DataFiles(""))
    # Labels are looked at only on request, so that odd ones never stop an export.
    wants_labels: bool = False
    classes: tuple[str, ...] = ()
    file_counts: collections.Counter[str] = field(default_factory=collections.Counter)
    # The rows of tables that gave no sample, by the reason.
    passed_over: collections.Counter[str] = field(default_factory=collections.Counter)
    prepared: dict[int, Preparation] = field(default_factory=dict)
    steps: dict[str, None] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    # By input: the first table and its columns, which the other tables must have too.
    first_tables: dict[int, tuple[Path, list[str]]] = field(default_factory=dict)
    _warned: set[str] = field(default_factory=set)

    def note(self, step: str) -> None:
        self.steps[step] = None

    def warn_once(self, topic: str, message: str) -> None:
        """A folder's files are alike, so the first one speaks for all."""
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("%s", message)

    def normalize(self, values: NDArray[Any], origin: Path) -> NDArray[Any]:
        """Apply `mean` and `std` along the last axis, in float32 as torchvision does."""
        for name, apply in (("mean", np.subtract), ("std", np.divide)):
            if (numbers := getattr(self.options, name)) is None:
                continue
            if len(numbers) not in (1, values.shape[-1]):
                raise CalibrationError(
                    f"{option(name)} has {len(numbers)} values, but {origin} is read with "
                    f"{counted(values.shape[-1], 'channel')}. Give one value, or one for each."
                )
            values = apply(values, np.array(numbers, np.float32), dtype=np.float32)
        return values


@contextlib.contextmanager
def naming_failures(*files: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CalibrationError(f"Cannot read {', '.join(map(str, files))}: {error}") from error


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object]) -> str:
    texts = [str(name) for name in names]
    more = f" and {len(texts) - _LISTED:,} more" if len(texts) > _LISTED else ""
    return ", ".join(texts[:_LISTED]) + more
