"""Keeps torch and torchao from working out the same things again for every export.

These take half of a small export's time, and nine tenths of the old pipeline's QAT. No result
changes. `--no-memos` turns them off, as `nox -s parity` does.
"""

import copy
import sys
import typing

import pytest
import torch
from torch._export import utils as export_utils
from torchao.quantization.pt2e import utils as pt2e_utils
from torchao.quantization.pt2e.export_utils import WrapperModule


@pytest.fixture(scope="session", autouse=True)
def memos(request):
    with pytest.MonkeyPatch.context() as patch:
        if not request.config.getoption("no_memos"):
            # Each decomposition evaluates an annotation 15,000 times, and this one has a cache.
            patch.setattr("torch._ops.Callable", typing.Callable)
            remember(patch, export_utils._collect_all_valid_cia_ops, known_operators, set)
            trace = pt2e_utils._get_aten_graph_module_for_pattern
            remember(patch, trace, describe, copy.deepcopy)
        yield


def remember(patch, function, key_of, copy_of):
    results = {}

    def remembering(*arguments, **keywords):
        key = key_of((arguments, keywords))
        if key not in results:
            results[key] = function(*arguments, **keywords)
        return copy_of(results[key])

    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get(function.__name__) is function:
            patch.setattr(module, function.__name__, remembering)


def known_operators(_):
    return len(torch._C._dispatch_get_all_op_names())


def describe(value):
    """All that tracing a pattern depends on."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.requires_grad
    if isinstance(value, WrapperModule):
        return describe(value.fn)
    if hasattr(value, "__closure__"):
        return value.__code__, describe([each.cell_contents for each in value.__closure__ or ()])
    if isinstance(value, dict):
        return describe(list(value.items()))
    return tuple(map(describe, value)) if isinstance(value, list | tuple) else value
