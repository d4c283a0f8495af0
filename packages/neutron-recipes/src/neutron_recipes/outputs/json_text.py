"""Our records as JSON."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from typing import Any


def versioned_json(version: int, record: object) -> str:
    fields = {"format_version": version, **plain(record)}
    return json.dumps(fields, indent=2, allow_nan=False) + "\n"


def plain(value: Any) -> Any:
    """`value` in the types of JSON."""
    if callable(value):
        return getattr(value, "__qualname__", type(value).__name__)
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if value is None or isinstance(value, (str, int, float)):
        return value
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value).removeprefix("torch.")
