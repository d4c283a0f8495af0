"""Moves the paths in settings from one folder's point of view to another's."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from neutron_export.values import Reference


def map_paths(value: Any, change: Callable[[Path], Path]) -> Any:
    if isinstance(value, Path):
        return change(value)
    if isinstance(value, Reference) and value.is_file:
        return Reference(change(Path(value.location)).as_posix(), value.name)
    if isinstance(value, list):
        return [map_paths(each, change) for each in value]
    if isinstance(value, dict):
        return {key: map_paths(each, change) for key, each in value.items()}
    return value


def relative(path: Path, folder: Path) -> Path:
    """With its links kept, unless `..` would then lead elsewhere."""
    if path.absolute().drive != folder.absolute().drive:
        return path.absolute()
    plain = Path(os.path.relpath(path, folder))
    if (folder / plain).resolve() == path.resolve():
        return plain
    return Path(os.path.relpath(path.resolve(), folder.resolve()))


@contextlib.contextmanager
def working_in(folder: Path) -> Iterator[None]:
    previous = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(previous)
