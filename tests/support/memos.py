"""Keeps torch and torchao from work that is the same for every export, or that cannot matter.

These take half of a small export's time, and nine tenths of the old pipeline's QAT. No result
changes. `--no-memos` turns them off, as `nox -s parity` does.
"""

import copy
import sys

import pytest
import torch
from torch._export import utils as export_utils
from torch.export import exported_program
from torchao.quantization.pt2e import qat_utils
from torchao.quantization.pt2e import utils as pt2e_utils
from torchao.quantization.pt2e.export_utils import WrapperModule


@pytest.fixture(scope="session", autouse=True)
def memos(request):
    with pytest.MonkeyPatch.context() as patch:
        if not request.config.getoption("no_memos"):
            patch.setattr("torch._ops.Callable", Annotation)
            # Each decomposition registers a thousand kernels for every kind of device.
            for name in ("_AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE", "_BACKEND_KEYS_TO_OVERRIDE"):
                keys = getattr(exported_program, name)
                used = [key for key in keys if key.name.endswith(("CPU", "Meta"))]
                patch.setattr(exported_program, name, used)
            patch.setattr(qat_utils, "_fold_conv_bn_qat_helper", fold_what_can_match)
            remember(patch, export_utils._collect_all_valid_cia_ops, known_operators, set)
            trace = pt2e_utils._get_aten_graph_module_for_pattern
            remember(patch, trace, describe, copy.deepcopy)
        yield


class Annotation:
    """Each decomposition evaluates `Callable[P, T]` thousands of times, and never reads it."""

    def __class_getitem__(cls, _):
        return cls


def fold_what_can_match(graph, convolution, *rest, fold=qat_utils._fold_conv_bn_qat_helper, **more):
    """One kind is always tried, because trying also tidies the graph."""
    name = convolution.__name__
    is_present = any(f".{name}." in str(node.target) for node in graph.graph.nodes)
    return fold(graph, convolution, *rest, **more) if is_present or name == "conv2d" else graph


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
    return tuple(
        len(getattr(getattr(torch.ops, name), "_dir", ())) for name in torch.ops if name != "aten"
    )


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
