"""`--method`, which gives one method of a program its own flags."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from neutron_export import values
from neutron_export.settings.parser import SettingsParser


class StartMethod(argparse.Action):
    """Takes `NAME`, or `NAME=MODEL` for a method that has a model of its own."""

    def __call__(
        self, parser: Any, namespace: Any, text: Any, option_string: str | None = None
    ) -> None:
        assert isinstance(parser, SettingsParser)
        name, has_model, model = text.partition("=")
        parser.start_method(name)
        try:
            if has_model:
                parser.section["model"] = values.model(model)
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None


def by_method(arguments: argparse.Namespace) -> dict[str, argparse.Namespace]:
    """The arguments as each method sees them. Without `--method`, there is only `forward`."""
    methods = arguments.methods or {"forward": {}}
    return {name: argparse.Namespace(**vars(arguments) | own) for name, own in methods.items()}


def method_problems(
    arguments: argparse.Namespace, check: Callable[[argparse.Namespace], Iterable[str]]
) -> Iterator[str]:
    for name, own in by_method(arguments).items():
        if not name.isidentifier():
            yield f"a method's name is a Python identifier, and {name!r} is not"
        for problem in check(own):
            yield f"method {name}: {problem}" if arguments.methods else problem
