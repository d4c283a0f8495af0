"""Which kind of kernel runs an operator on the CPU."""

import operator
from enum import Enum

import torch
from torch.fx import Node

from neutron_recipes.graph.operators import operator_name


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
