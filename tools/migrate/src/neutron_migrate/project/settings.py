"""Reads the line length that a project has told its formatter or linter."""

import configparser
import sys
from functools import cache
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SETTINGS = (
    (".ruff.toml", "line-length"),
    ("ruff.toml", "line-length"),
    ("pyproject.toml", "tool.ruff.line-length"),
    ("pyproject.toml", "tool.black.line-length"),
    (".flake8", "flake8.max-line-length"),
    ("setup.cfg", "flake8.max-line-length"),
    ("tox.ini", "flake8.max-line-length"),
)


@cache
def configured_line_length(folder: Path) -> int | None:
    """The nearest setting at or above `folder`, within its repository."""
    for name, key in _SETTINGS:
        try:
            value = _load(folder / name)
            for part in key.split("."):
                value = value[part]
            return int(value)
        except (OSError, ValueError, LookupError, TypeError, configparser.Error):
            continue  # Another tool's broken or absent setting only costs us a hint.
    is_top = folder == folder.parent or (folder / ".git").exists()
    return None if is_top else configured_line_length(folder.parent)


def _load(path: Path) -> Any:
    text = path.read_text("utf-8-sig")
    if path.suffix == ".toml":
        return tomllib.loads(text)
    parser = configparser.ConfigParser()
    parser.read_string(text)
    return parser
