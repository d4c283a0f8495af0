"""Recognises calls that were written for the parameters of ExecuTorch 1.3 or earlier."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from neutron_recipes import ConfigTypeError

P = ParamSpec("P")
R = TypeVar("R")

_REMEDY = (
    "Pass options by keyword; `neutron-migrate --from-version X.Y` rewrites code for an older "
    "ExecuTorch."
)

_RENAMED_OR_REMOVED = {
    "input_shape": "is called input_spec since ExecuTorch 1.0",
    "neutron_converter_flavor": "was removed in ExecuTorch 1.2: the installed SDK is used",
    "use_new_flow_neutron_c": "was removed in ExecuTorch 1.4: the new flow is always on",
}

# For each parameter: whether a value can be meant for it, and what stood in its place before.
_MOVED: dict[str, tuple[Callable[[object], bool], str]] = {
    "get_calibration_inputs_fn": (
        lambda value: not isinstance(value, str),
        "ExecuTorch 1.0 put this parameter where target was",
    ),
    "intermediates_dir": (
        lambda value: value is None or isinstance(value, (str, os.PathLike)),
        "ExecuTorch 1.4 put this folder where use_qat was, and use_qat moved one place back",
    ),
    "use_qat": (
        lambda value: not (callable(value) or isinstance(value, (str, os.PathLike))),
        "ExecuTorch 1.4 put this flag where train_fn was, and train_fn moved one place back",
    ),
    "train_fn": (
        lambda value: not isinstance(value, bool),
        "ExecuTorch 1.3 and 1.4 each inserted a parameter, and the flags after them moved back",
    ),
}


def explaining_moved_arguments(function: Callable[P, R]) -> Callable[P, R]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        _check_keywords(function.__name__, kwargs)
        for name, value in signature.bind_partial(*args, **kwargs).arguments.items():
            if name in _MOVED and not _MOVED[name][0](value):
                raise ConfigTypeError(
                    f"{function.__name__} got {name}={value!r}. {_MOVED[name][1]}. {_REMEDY}"
                )
        return function(*args, **kwargs)

    return checked


def _check_keywords(function_name: str, keywords: Iterable[str]) -> None:
    for name in keywords:
        if name in _RENAMED_OR_REMOVED:
            raise ConfigTypeError(
                f"{function_name} got {name}, which {_RENAMED_OR_REMOVED[name]}. {_REMEDY}"
            )
