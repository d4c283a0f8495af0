"""The layers that have weights: convolutions and linear layers."""

import math

import torch
from torch import nn
from torch.fx import Node

from neutron_recipes.graph.editing import shape_of, store, stored_value
from neutron_recipes.graph.operators import arguments, calls


def is_weighted(node: Node) -> bool:
    return calls(node, "conv1d", "conv2d", "linear")


def channel_dimension(layer: Node) -> int:
    """Of the layer's input and of its result."""
    return len(shape_of(layer)) - (len(shape_of(layer.all_input_nodes[1])) - 1)


def multiplications(node: Node) -> int:
    """How many one call makes. Operators that make few count as none."""
    if calls(node, "conv1d", "conv2d", "conv3d", "linear"):
        return math.prod(shape_of(node)) * math.prod(shape_of(arguments(node)["weight"])[1:])
    if calls(node, "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"):
        source, weight = (shape_of(arguments(node)[name]) for name in ("input", "weight"))
        return math.prod(source) * math.prod(weight[1:])
    if calls(node, "mm", "bmm", "matmul", "addmm"):
        left = node.args[1 if calls(node, "addmm") else 0]
        assert isinstance(left, Node)
        return math.prod(shape_of(node)) * shape_of(left)[-1]
    return 0


def replace_value(constant: Node, value: torch.Tensor) -> None:
    """Give the graph a tensor of its own, of the kind and layout of the caller's."""
    old = stored_value(constant)
    assert old is not None
    new = torch.empty_like(old).copy_(value.detach())
    store(constant, nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new)
