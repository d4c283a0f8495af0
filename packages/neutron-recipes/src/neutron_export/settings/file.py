"""Reads and writes `neutron.toml`."""

import csv
import difflib
import io
from argparse import ArgumentTypeError
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from neutron_export.settings.parser import Layer, Setting, SettingsParser, Switch
from neutron_export.settings.paths import map_paths, relative, working_in

# Raised when a key is removed or changes its meaning, but not for a new key.
FORMAT_VERSION = 1

_OWN_KEYS = _VERSION, _DIRECTORY, _METHODS = "format_version", "working_directory", "methods"
_MAX_BYTES = 1 << 20


class SettingsError(ValueError):
    """A settings file, or the name of a key, that cannot be used."""


class SettingsFile(NamedTuple):
    """All paths are absolute."""

    layer: Layer
    working_directory: Path


def read_settings(path: Path, parser: SettingsParser, overridden: Layer) -> SettingsFile:
    """Values that `overridden` has are left out unread, since their files may be gone."""
    folder = path.resolve().parent
    try:
        table = _read_table(path)
        directory = table.pop(_DIRECTORY, ".")
        methods = table.pop(_METHODS, {})
        if not isinstance(directory, str):
            raise SettingsError(f"{_DIRECTORY} must be a path, in quotes")
        if not isinstance(methods, dict) or not all(isinstance(t, dict) for t in methods.values()):
            raise SettingsError(f"{_METHODS} takes a table for each, such as [{_METHODS}.encode]")
        own = {key: each for key, each in parser.settings.items() if key in parser.per_method}
        with working_in(folder):
            layer = Layer(_values(table, parser.settings, overridden.shared, ""))
            for name, each in methods.items():
                skipped = {*overridden.shared, *overridden.methods.get(name, ())}
                layer.methods[name] = _values(each, own, skipped, f"{_METHODS}.{name}.")
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None
    layer = Layer(**map_paths(vars(layer), lambda each: folder / relative(folder / each, folder)))
    # A project may have moved away from where its export was first run.
    return SettingsFile(layer, folder / directory if (folder / directory).is_dir() else folder)


def settings_text(layer: Layer, path: Path, comment: str) -> str:
    """The file to be written at `path`. `layer`'s paths start from the working directory."""
    folder = path.resolve().parent

    def table(values: Mapping[str, Any]) -> dict[str, Any]:
        moved = map_paths(dict(values), lambda each: relative(each, folder))
        return {key: _as_toml(value) for key, value in moved.items() if value not in (None, [], ())}

    document: dict[str, Any] = {_VERSION: FORMAT_VERSION}
    if folder != Path.cwd().resolve():
        document[_DIRECTORY] = relative(Path.cwd(), folder).as_posix()
    document |= table(layer.shared)
    if layer.methods:
        document[_METHODS] = {name: table(values) for name, values in layer.methods.items()}
    return "".join(f"# {line}\n" for line in comment.splitlines()) + tomlkit.dumps(document)


def known_key(key: str, known: Collection[str], place: str = "") -> str:
    """The key in its usual spelling."""
    if _usual(key) in known:
        return _usual(key)
    close = difflib.get_close_matches(_usual(key), [*known, *(() if place else _OWN_KEYS)], n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(known)}"
    raise SettingsError(f"unknown key {place + key!r}. {hint}")


def _usual(key: str) -> str:
    return key.lower().lstrip("-").replace("-", "_")


def _read_table(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise SettingsError("a settings file is at most 1 MiB")
    try:
        read = tomlkit.parse(path.read_text(encoding="utf-8-sig")).unwrap()
    except UnicodeDecodeError:
        raise SettingsError("it is not UTF-8 text, as TOML must be") from None
    except tomlkit.exceptions.TOMLKitError as error:
        raise SettingsError(f"it is not valid TOML: {error}") from None
    table = {_usual(key) if _usual(key) in _OWN_KEYS else key: each for key, each in read.items()}
    version = table.pop(_VERSION, FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise SettingsError(
            f"its {_VERSION} is {version!r}, and this release reads {FORMAT_VERSION}. "
            "Upgrade neutron-recipes"
        )
    return table


def _values(
    table: dict[str, Any], settings: Mapping[str, Setting], skipped: Collection[str], place: str
) -> dict[str, Any]:
    by_key = {known_key(key, settings, place): value for key, value in table.items()}
    if len(by_key) < len(table):
        raise SettingsError("a key is there twice, in two spellings")
    values = {}
    for key, value in by_key.items():
        try:
            if key not in skipped:
                values[key] = _from_toml(settings[key], value)
        except (ArgumentTypeError, ValueError) as error:
            raise SettingsError(f"{place}{key}: {error}") from None
    return values


def _from_toml(setting: Setting, value: Any) -> Any:
    if isinstance(setting, Switch):
        if not isinstance(value, bool):
            raise ValueError(f"{value!r} is neither true nor false, without quotes")
        return value
    if not setting.is_list:
        return _convert(setting, value)
    is_list = isinstance(value, list)
    # `[1, 3, 32, 32]` is one shape.
    is_one = is_list and setting.type not in (int, float) and {*map(type, value)} == {int}
    return [_convert(setting, each) for each in (value if is_list and not is_one else [value])]


def _convert(setting: Setting, value: Any) -> Any:
    """Through the flag's own checks, as the text that one would type."""
    parts = value if isinstance(value, list) else [value]
    if not all(type(each) in (str, int, float) for each in parts):
        raise ValueError(f"{value!r} is not text, a number, or a list of these")
    text = str(value)
    if isinstance(value, list):
        csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
        text = line.getvalue()
    converted = setting.type(text) if callable(setting.type) else text
    if setting.choices and converted not in setting.choices:
        raise ValueError(f"{value!r} is not one of {', '.join(map(str, setting.choices))}")
    return converted


def _as_toml(value: Any) -> Any:
    """A value of any other type must print as its flag takes it."""
    if type(value) in (list, tuple):
        return list(map(_as_toml, value))
    if isinstance(value, Path):
        return value.as_posix()
    return value if isinstance(value, (str, int, float)) else str(value)
