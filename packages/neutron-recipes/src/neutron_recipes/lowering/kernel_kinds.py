"""Which kind of kernel runs an operator on the CPU, and why a float one is not int8."""

import operator
from enum import Enum

import torch
from torch.fx import Node

from neutron_recipes.graph.operators import operator_name

_REASON, _QPARAMS = "neutron_float_reason", "neutron_int8_qparams"


class KernelKind(str, Enum):
    """What runs an operator that is not on the NPU."""

    PORTABLE_FLOAT = "portable float"
    PORTABLE_INTEGER = "portable integer"
    CORTEX_M = "Cortex-M int8"
    DELEGATE = "another backend"


def kernel_kind(node: Node) -> KernelKind:
    """For a node outside any delegate."""
    if operator_name(node).startswith("cortex_m."):
        return KernelKind.CORTEX_M
    return KernelKind.PORTABLE_FLOAT if computes_in_float(node) else KernelKind.PORTABLE_INTEGER


def computes_in_float(node: Node) -> bool:
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    values = (each.meta.get("val") for each in (node, *node.all_input_nodes))
    return any(isinstance(each, torch.Tensor) and each.is_floating_point() for each in values)


def record_float_reason(node: Node, reason: str) -> None:
    node.meta[_REASON] = reason


def float_reason(node: Node) -> str | None:
    """Only where Cortex-M kernels were asked for."""
    return node.meta.get(_REASON)


def record_qparams(node: Node, scale: float, zero_point: int) -> None:
    node.meta.setdefault(_QPARAMS, (scale, zero_point))


def recorded_qparams(node: Node) -> tuple[float, int] | None:
    """The scale and zero point of a result that no `quantize` follows any more."""
    return node.meta.get(_QPARAMS)
