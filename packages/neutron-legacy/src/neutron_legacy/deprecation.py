"""Deprecates the old functions, but only once their replacement is stable."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from typing_extensions import deprecated

from neutron_recipes import ConfigError, recipes_are_stable

P = ParamSpec("P")
R = TypeVar("R")

_VARIABLE = "NEUTRON_LEGACY_DEPRECATION"


def deprecated_once_recipes_are_stable(
    replacement: str,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        message = (
            f"{function.__name__} is deprecated; use neutron_recipes.{replacement}. "
            "`neutron-migrate PATH` rewrites the calls."
        )
        # One level more than the default, to point past `gated` at the caller.
        warning = deprecated(message, stacklevel=2)(function)
        # The decorator marks the original too, and `wraps` would copy the mark.
        del function.__deprecated__  # type: ignore[attr-defined]

        @functools.wraps(function)
        def gated(*args: P.args, **kwargs: P.kwargs) -> R:
            return (warning if _is_deprecated() else function)(*args, **kwargs)

        return gated

    return decorate


def _is_deprecated() -> bool:
    mode = os.environ.get(_VARIABLE, "").strip().lower() or "auto"
    if mode not in ("auto", "always", "never"):
        raise ConfigError(f"{_VARIABLE} must be auto, always or never; got {mode!r}.")
    return mode == "always" or (mode == "auto" and recipes_are_stable())
