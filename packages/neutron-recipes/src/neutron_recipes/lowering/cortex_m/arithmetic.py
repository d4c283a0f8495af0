"""Sums, differences and products of two tensors."""

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import calls
from neutron_recipes.lowering.cortex_m.builder import Builder
from neutron_recipes.lowering.cortex_m.quantized import (
    INT8_MAX,
    INT8_MIN,
    LARGEST_PRODUCT,
    QParams,
    operand,
    requantization,
)
from neutron_recipes.upstream.private_names import edge_ops

# The kernel shifts both terms by 20 bits before it scales them.
_HEADROOM = 2**20
_LARGEST_TERM = (INT8_MAX - INT8_MIN) * _HEADROOM


def lower_sum(build: Builder, node: Node, result: QParams) -> Node:
    """`add` and `sub`."""
    first, second = map(operand, node.args[:2])
    alpha: float = node.kwargs.get("alpha", 1)  # type: ignore[assignment]
    scales = [first.qparams.scale, second.qparams.scale * (-alpha if calls(node, "sub") else alpha)]
    common = 2 * max(map(abs, scales))
    one, other = _aligned(build, node, first.node, second.node)
    return build.call(
        build.ops.quantized_add.default,
        *(one, first.qparams.zero_point, *requantization(scales[0] / common, _LARGEST_TERM)),
        *(other, second.qparams.zero_point, *requantization(scales[1] / common, _LARGEST_TERM)),
        *(result.zero_point, *requantization(common / _HEADROOM / result.scale, _LARGEST_TERM)),
        *(result.low, result.high),
    )


def lower_product(build: Builder, node: Node, result: QParams) -> Node:
    first, second = map(operand, node.args)
    factor = first.qparams.scale * second.qparams.scale / result.scale
    one, other = _aligned(build, node, first.node, second.node)
    return build.call(
        build.ops.quantized_mul.default,
        *(one, first.qparams.zero_point, other, second.qparams.zero_point),
        *(result.zero_point, *requantization(factor, LARGEST_PRODUCT)),
    )


def _aligned(build: Builder, node: Node, *terms: Node) -> list[Node]:
    """The kernels walk through memory, and repeat nothing but one value for each channel."""
    shape = shape_of(node)
    ranked = [
        build.view(each, (1,) * (len(shape) - len(shape_of(each))) + tuple(shape_of(each)))
        for each in terms
    ]
    if len(shape) == 4 and {shape_of(each) for each in ranked} == {shape, (1, shape[1], 1, 1)}:
        return [build.channels_last(each) for each in ranked]
    whole = [each if shape_of(each) == shape else _expanded(build, each, node) for each in ranked]
    return [build.like(each, whole[0]) for each in whole]


def _expanded(build: Builder, term: Node, node: Node) -> Node:
    expand = edge_ops.aten.expand_copy.default
    return build.call(expand, build.contiguous(term), list(shape_of(node)))
