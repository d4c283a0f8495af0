"""A max pool in `ceil_mode` after a ReLU is a plain one, with zeros past the edge."""

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, source_of

EMITS = ("aten.max_pool2d_with_indices.default", "aten.constant_pad_nd.default")


def applies(node: Node, scope: Scope) -> bool:
    if node.target != aten.max_pool2d.default or not arguments(node)["ceil_mode"]:
        return False
    source = source_of(node)
    is_plain = set(arguments(node)["dilation"]) == {1} and len(shape_of(node)) == 4
    is_equal = not any(_overhang(node)) or _is_never_negative(source)
    return is_plain and is_equal and scope.is_quantized(source)


def rewrite(node: Node, scope: Scope) -> Node:
    source = source_of(node)
    below, right = _overhang(node)
    if below or right:
        source = call(node, aten.pad.default, source, [0, right, 0, below], "constant", 0.0)
    return call(node, aten.max_pool2d.default, source, *_geometry(node))


def _geometry(node: Node) -> list[list[int]]:
    given = arguments(node)
    sizes = given["kernel_size"], given["stride"] or given["kernel_size"], given["padding"]
    return [[each[0], each[-1]] for each in sizes]


def _overhang(node: Node) -> list[int]:
    sizes = zip(shape_of(source_of(node))[-2:], shape_of(node)[-2:], *_geometry(node), strict=True)
    return [
        max((after - 1) * stride + window - before - 2 * padding, 0)
        for before, after, window, stride, padding in sizes
    ]


def _is_never_negative(node: Node) -> bool:
    if calls(node, "cat", "max_pool2d"):
        return all(map(_is_never_negative, node.all_input_nodes))
    is_clipped = calls(node, "hardtanh") and arguments(node)["min_val"] >= 0
    return is_clipped or calls(node, "relu", "relu6", "sigmoid")
