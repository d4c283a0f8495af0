"""A scale and a shift for each channel, as a depthwise 1x1 convolution.

That is one operator on the NPU, and unlike `mul` it quantizes each channel's factor by itself.
"""

from collections.abc import Callable

import torch
from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.passes.rewrites.scope import aten, call, constant

EMITS = ("aten.convolution.default", "aten.view_copy.default")
_MOST_CHANNELS = 65_520


def fits(source: Node, dim: int) -> bool:
    shape = shape_of(source)
    return 2 <= len(shape) <= 4 and dim > 0 and shape[dim] <= _MOST_CHANNELS


def convolve(before: Node, image: Node, scales: torch.Tensor, shifts: torch.Tensor) -> Node:
    weight, bias = constant(before, scales.reshape(-1, 1, 1, 1)), constant(before, shifts)
    return call(
        before, aten.conv2d.default, image, weight, bias, [1, 1], [0, 0], [1, 1], len(scales)
    )


def as_image(before: Node, source: Node, dim: int, function: Callable[[Node], Node]) -> Node:
    """`function` of `source` as a 4-D tensor whose channels are its `dim`, for any batch size."""
    added = range(len(shape_of(source)), 4)
    node = source if dim == 1 else call(before, aten.transpose.int, source, 1, dim)
    for _ in added:
        node = call(before, aten.unsqueeze.default, node, 2)
    node = function(node)
    for _ in added:
        node = call(before, aten.squeeze.dim, node, 2)
    return node if dim == 1 else call(before, aten.transpose.int, node, 1, dim)
