"""Counts the multiply-accumulates of convolutions and matrix products."""

import math

from torch.fx import Node

from neutron_recipes.graph.operators import arguments, calls


def multiply_accumulates(node: Node) -> int:
    """In one run. It is 0 for every other operator."""
    given = arguments(node)
    if calls(node, "convolution", "quantized_conv2d"):
        # A transposed one spreads each input value, and a plain one gathers each result.
        return _size(given["input"] if given.get("transposed") else node) * _size(
            given["weight"], 1
        )
    if calls(node, "quantized_transpose_conv2d"):
        return _size(given["input"]) * _size(given["weight"], 0, -1)
    if calls(node, "quantized_depthwise_conv2d"):
        return _size(node) * _size(given["weight"], 1, -1)
    if calls(node, "addmm"):
        return _size(node) * _size(given["mat1"], -1)
    if calls(node, "mm", "bmm", "linear", "quantized_linear", "quantized_batch_matmul"):
        return _size(node) * _size(node.all_input_nodes[0], -1)
    return 0


def _size(node: Node, start: int = 0, stop: int | None = None) -> int:
    return math.prod(map(int, node.meta["val"].shape[start:stop]))
