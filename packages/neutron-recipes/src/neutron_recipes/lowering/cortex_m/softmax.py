"""Softmax, over any dimension."""

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import arguments
from neutron_recipes.lowering.cortex_m.builder import Builder
from neutron_recipes.lowering.cortex_m.quantized import (
    INT8_MIN,
    IneligibleError,
    QParams,
    operand,
    requantization,
)

_PROBABILITIES = QParams(1 / 256, INT8_MIN)
# The kernel holds each value's distance from the largest in Q5.26, and sums in Q12.19.
_ONE, _FARTHEST, _LONGEST_ROW = 2**26, 31, 2**12 - 1


def lower(build: Builder, node: Node, result: QParams) -> Node:
    source, qparams = operand(node.args[0])
    shape = shape_of(source)
    if result != _PROBABILITIES:
        raise IneligibleError("The kernel's result has the scale 1/256 and the zero point -128.")
    if not shape or shape[dim := arguments(node)["dim"]] > _LONGEST_ROW or qparams.scale * _ONE < 1:
        raise IneligibleError("The kernel takes neither such rows nor such a scale.")
    multiplier, shift = requantization(qparams.scale * _ONE, 1)
    swap = list(range(len(shape)))
    swap[dim], swap[-1] = swap[-1], swap[dim]
    rows = build.call(
        build.ops.softmax.default,
        *(build.contiguous(build.permute(source, swap)), len(shape) - 1),
        *(qparams.zero_point, result.zero_point, multiplier, shift, -(_FARTHEST * _ONE >> shift)),
    )
    return build.permute(rows, swap)
