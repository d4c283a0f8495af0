"""An argument parser that knows its settings, and tells those that were given from defaults."""

import argparse
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Layer:
    """The settings from one source: those for the whole export, and each method's own."""

    shared: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, dict[str, Any]] = field(default_factory=dict)


class SettingsParser(argparse.ArgumentParser):
    """Each argument that stores, appends or switches is a setting, unless it has `saved=False`.

    A switch also gets the flag that undoes it. `--method` starts a section, in which the settings
    named by `per_method` are for that method alone.
    """

    def __init__(self, *, per_method: Collection[str], **options: Any) -> None:
        super().__init__(**options)
        self.per_method = per_method
        self.settings: dict[str, Setting] = {}
        self.given = Layer()
        self.section = self.given.shared
        kinds = {None: Setting, "store": Setting, "append": Repeated}
        for name, kind in kinds.items():
            self.register("action", name, functools.partial(kind, self))
        for name, value in {"store_true": True, "store_false": False}.items():
            self.register("action", name, functools.partial(Switch, self, value))

    def start_method(self, name: str) -> None:
        self.section = self.given.methods.setdefault(name, {})


class Setting(argparse.Action):
    def __init__(self, owner: SettingsParser, *, saved: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self._owner = owner
        self._is_saved = saved
        if saved:
            owner.settings[self.dest] = self

    @property
    def is_list(self) -> bool:
        return self.nargs in ("+", "*")

    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: str | None = None
    ) -> None:
        if values is None:
            return  # A positional argument that was left out.
        scope = self._owner.given.shared
        if not self._is_saved:
            scope = vars(namespace)
        elif option_string and self.dest in self._owner.per_method:
            scope = self._owner.section
        scope[self.dest] = self._value(values, option_string, scope.get(self.dest))

    def _value(self, values: Any, flag: str | None, earlier: Any) -> Any:
        return values


class Repeated(Setting):
    @property
    def is_list(self) -> bool:
        return True

    def _value(self, values: Any, flag: str | None, earlier: Any) -> Any:
        return [*(earlier or ()), values]


class Switch(Setting):
    def __init__(
        self, owner: SettingsParser, value: bool, option_strings: Sequence[str], **options: Any
    ) -> None:
        self._flags = dict.fromkeys(option_strings, value)
        if options.get("saved", True):
            flag = option_strings[-1]
            opposite = f"--{flag[5:]}" if flag.startswith("--no-") else f"--no-{flag[2:]}"
            self._flags[opposite] = not value
        options.setdefault("default", not value)
        super().__init__(owner, option_strings=list(self._flags), nargs=0, **options)

    def _value(self, values: Any, flag: str | None, earlier: Any) -> Any:
        return self._flags[str(flag)]
