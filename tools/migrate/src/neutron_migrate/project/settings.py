"""Reads the line lengths that a project has told its formatter and its linter."""

import configparser
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_FORMATTER_DEFAULT = 88

# Each a file, and the way to a tool's section in it.
_Sections = Sequence[tuple[str, ...]]
_RUFF = ((".ruff.toml",), ("ruff.toml",), ("pyproject.toml", "tool", "ruff"))
_BLACK = (("pyproject.toml", "tool", "black"),)
_FLAKE8 = ((".flake8", "flake8"), ("setup.cfg", "flake8"), ("tox.ini", "flake8"))


@dataclass(frozen=True)
class LineLengths:
    ruff: int | None
    black: int | None
    flake8: int | None
    has_formatter: bool

    @property
    def formatter(self) -> int | None:
        return self.ruff or self.black or (_FORMATTER_DEFAULT if self.has_formatter else None)


@cache
def line_lengths(folder: Path) -> LineLengths:
    """The nearest settings at or above `folder`, within its repository."""
    is_top = folder == folder.parent or (folder / ".git").exists()
    outer = LineLengths(None, None, None, False) if is_top else line_lengths(folder.parent)
    ruff, black, flake8 = (_section(folder, tool) for tool in (_RUFF, _BLACK, _FLAKE8))
    limit = _number(flake8, "max-line-length") or outer.flake8
    if (ruff is None or "extend" in ruff) and black is None:
        length = _number(ruff, "line-length") or outer.ruff
        return LineLengths(length, outer.black, limit, outer.has_formatter or ruff is not None)
    return LineLengths(_number(ruff, "line-length"), _number(black, "line-length"), limit, True)


def _section(folder: Path, sections: _Sections) -> dict[str, Any] | None:
    for name, *keys in sections:
        try:
            section = _load(folder / name)
            for key in keys:
                section = section[key]
            return {key.replace("_", "-"): value for key, value in section.items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError, configparser.Error):
            continue  # Another tool's broken or absent setting only costs us a hint.
    return None


def _number(section: dict[str, Any] | None, key: str) -> int | None:
    value = str((section or {}).get(key))
    return int(value) if value.isdecimal() else None


def _load(path: Path) -> Any:
    text = path.read_text("utf-8-sig")
    if path.suffix == ".toml":
        return tomllib.loads(text)
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return parser
