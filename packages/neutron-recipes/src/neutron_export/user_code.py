"""Imports the objects that the arguments name."""

import contextlib
import functools
import importlib
import importlib.util
import itertools
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from neutron_export.values import Reference
from neutron_recipes import ModelError


def loaded(value: Any) -> Any:
    """An option's value, as the library takes it."""
    return load_object(value) if isinstance(value, Reference) else value


def load_object(reference: Reference) -> Any:
    with blaming(f"Importing {reference.location}"):
        if reference.is_file:
            module = _import_file(Path(reference.location).resolve())
        else:
            _search_first(os.getcwd())
            module = importlib.import_module(reference.location)
    try:
        return functools.reduce(getattr, reference.name.split("."), module)
    except AttributeError:
        own = [
            name
            for name, value in vars(module).items()
            if not name.startswith("_") and getattr(value, "__module__", "") == module.__name__
        ]
        hint = f" It defines {', '.join(own)}." if own else ""
        raise ModelError(f"{reference.location} has no {reference.name!r}.{hint}") from None


@contextlib.contextmanager
def blaming(action: str) -> Iterator[None]:
    """Turn a failure of the user's code into one line that says where it was."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not re.search(r"^<|[/\\](neutron_export|importlib|torch)[/\\]|contextlib", frame[0])
        ]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise ModelError(f"{action} failed{place}: {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    # As for `python file.py`, so that the file can import its neighbours.
    _search_first(str(path.parent))
    stem = re.sub(r"\W", "_", path.stem)
    # One module for each file, so that a train_fn shares its globals with the model.
    names = (stem + "_" * count for count in itertools.count())
    name = next(each for each in names if each not in sys.modules or _is_loaded_from(each, path))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        # Registered first, because dataclasses and torch's tracer look modules up by name.
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _is_loaded_from(name: str, path: Path) -> bool:
    file = getattr(sys.modules[name], "__file__", None)
    return file is not None and Path(file).resolve() == path


def _search_first(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)
