"""Loads what `torch.save` wrote, through torch's restricted unpickler, which runs no code."""

import argparse
import collections
import contextlib
import pickle
import re
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import serialization

from neutron_recipes.errors import NeutronError

# Of the standard library, only what settings are made of. A file that names more is refused.
_SETTINGS = {
    *(f"pathlib{module}.{kind}Path" for module in ("", "._local") for kind in ("Posix", "Windows")),
    *(
        f"pathlib{module}.Pure{kind}Path"
        for module in ("", "._local")
        for kind in ("Posix", "Windows")
    ),
    *(f"datetime.{name}" for name in ("datetime", "date", "time", "timedelta", "timezone")),
    *(f"builtins.{name}" for name in ("dict", "list", "tuple", "int", "float", "str", "bool")),
    *(f"builtins.{name}" for name in ("range", "slice", "frozenset", "bytes", "object")),
    *("types.SimpleNamespace", "collections.defaultdict", "typing.Any", "decimal.Decimal"),
    "uuid.UUID",
}
_LEFT_OUT = "stands_in_for"
_ZIP_START, _PICKLE_START = b"PK\x03\x04", pickle.PROTO


def load_without_code(path: Path, error_type: type[NeutronError]) -> Any:
    """The file's tensors, arrays and plain values. Other objects come back as empty stand-ins."""
    with path.open("rb") as file:
        start = file.read(len(_ZIP_START))
    if not start:
        raise error_type(f"{path} is empty.")
    if not start.startswith((_ZIP_START, _PICKLE_START)):
        raise error_type(f"{path} was not written by torch.save.")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            with serialization.safe_globals(_allowed(path)):
                return torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            said = " ".join([*(str(each.message) for each in warned), str(error)])
            raise error_type(f"{path} {_cause(path, start, said)}") from error


def class_left_out(value: object) -> str | None:
    """The name of the class that `value` stands in for, if it is a stand-in."""
    return vars(value).get(_LEFT_OUT) if isinstance(value, collections.OrderedDict) else None


def _allowed(path: Path) -> list[Any]:
    # NumPy's own functions for unpickling, under their names in NumPy 1 and 2.
    makers: list[Any] = [np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    real: dict[str, Any] = {
        f"numpy.{core}.multiarray.{each.__name__}": each
        for core in ("core", "_core")
        for each in makers
    }
    dtypes = {type(np.dtype(code)) for code in np.typecodes["All"]}
    for each in (np.ndarray, np.dtype, argparse.Namespace, *dtypes):
        real[f"{each.__module__}.{each.__name__}"] = each
    names = set(_SETTINGS)
    # torch lists only its zip format, and loading says what is wrong with a file.
    with contextlib.suppress(Exception):
        found = serialization.get_unsafe_globals_in_checkpoint(path)
        names |= {name for name in found if name.split(".")[0] not in sys.stdlib_module_names}
    allowed = [(each, name) for name, each in real.items()]
    allowed += [(_stand_in(name), name) for name in names - real.keys()]
    # On leaving, torch withdraws what it was given, even if the caller had allowed it before.
    already = serialization.get_safe_globals()
    return [each for each in allowed if each not in already]


def _stand_in(name: str) -> type:
    def create(cls: type, *arguments: object) -> collections.OrderedDict[Any, Any]:
        # The one type to which torch's unpickler gives both items and attributes.
        empty: collections.OrderedDict[Any, Any] = collections.OrderedDict()
        setattr(empty, _LEFT_OUT, name)
        return empty

    return type("StandIn", (), {"__new__": create})


def _cause(path: Path, start: bytes, said: str) -> str:
    if start == _ZIP_START and not zipfile.is_zipfile(path):
        return "is cut short or damaged. Copy or save it again."
    if "TorchScript" in said:
        return "is a TorchScript archive, which holds code. Save its tensors with torch.save."
    if protocol := re.search(r"pickle protocol ([45])", said):
        return (
            f"was saved with pickle protocol {protocol[1]}, which torch cannot read without "
            "allowing code to run. Save it with torch.save and its default protocol."
        )
    if "WeightsUnpickler error" in said or "GLOBAL" in said:
        named = re.search(r"GLOBAL (\S+)", said)
        if named or "Unsupported operand" not in said:
            return (
                f"is not a file of plain tensors{f': it names {named[1]}' if named else ''}, and "
                "pickled code is never loaded. Save the tensors or the state dict alone."
            )
    return "is cut short or damaged, or was not written by torch.save."
