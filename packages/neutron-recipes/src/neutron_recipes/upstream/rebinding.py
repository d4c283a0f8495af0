"""Runs a function of torch's, torchao's or ExecuTorch's with one of its helpers exchanged."""

import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any


def rebound(function: Any, **replacements: object) -> Callable[..., Any]:
    """A copy of `function` that finds `replacements` under those global names.

    The original and its module stay as they are, so no other caller is affected.
    """
    if unread := replacements.keys() - _names(function.__code__):
        raise AttributeError(
            f"{function.__module__}.{function.__qualname__} does not use {min(unread)!r} in this "
            "release, so neutron-recipes cannot work with it. Upgrade neutron-recipes, or install "
            "an ExecuTorch that it names."
        )
    namespace = function.__globals__ | replacements
    copy = FunctionType(
        function.__code__, namespace, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def undecorated(function: Any) -> Any:
    """What ExecuTorch's `et_logger` has wrapped. It does nothing, and leaves no `__wrapped__`."""
    return inspect.getclosurevars(function).nonlocals["func"]


def _names(code: CodeType) -> set[str]:
    nested = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*nested)
