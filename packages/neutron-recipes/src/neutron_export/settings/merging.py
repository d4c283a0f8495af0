"""Lays the flags over the settings file, and the file over the defaults."""

import dataclasses
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from neutron_export.settings.file import SettingsFile, known_key, read_settings
from neutron_export.settings.parser import Layer, SettingsParser
from neutron_export.settings.paths import map_paths, relative

# A flag for one of these takes the place of the file's other one.
_ALTERNATIVES = {"calibration", "random_calibration"}


def merged_arguments(parser: SettingsParser, argv: Sequence[str] | None) -> Namespace:
    """The arguments, whose paths start from their `working_directory`.

    `methods` has each method's own settings, and `setting_names` the keys of the settings file.
    """
    arguments = parser.parse_args(argv)
    given, here = parser.given, Path.cwd()
    dropped = {known_key(key, parser.settings) for key in arguments.unset}
    if any(map(given.shared.get, _ALTERNATIVES)):
        dropped |= _ALTERNATIVES
    file = SettingsFile(Layer(), here)
    if arguments.config:
        overridden = Layer(dict.fromkeys(dropped) | given.shared, given.methods)
        file = read_settings(arguments.config, parser, overridden)
    stored = vars(file.layer)
    values = vars(arguments) | given.shared | {"methods": given.methods}
    if file.working_directory.samefile(here):
        stored = map_paths(stored, lambda path: relative(path, here))
    else:
        values = map_paths(values, Path.absolute)
        # It stays text, because the program holds it as it was typed.
        if given.shared.get("intermediates_dir"):
            values["intermediates_dir"] = os.path.abspath(values["intermediates_dir"])
    values["methods"] = {
        name: stored["methods"].get(name, {}) | values["methods"].get(name, {})
        for name in stored["methods"] | values["methods"]
    }
    return Namespace(
        **values | stored["shared"],
        working_directory=file.working_directory,
        setting_names=tuple(parser.settings),
    )


def used_settings(arguments: Namespace, config: Any) -> Layer:
    """The settings of a finished export. A plain value in its `config` wins, as it may be tuned."""
    shared = {name: getattr(arguments, name) for name in arguments.setting_names}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if field.name in shared and isinstance(value, (str, int, float, tuple)):
            shared[field.name] = value
    return Layer(shared, arguments.methods)
