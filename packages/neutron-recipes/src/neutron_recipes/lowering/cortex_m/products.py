"""Linear layers and matrix products."""

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import arguments
from neutron_recipes.lowering.cortex_m.builder import Builder
from neutron_recipes.lowering.cortex_m.quantized import (
    LARGEST_PRODUCT,
    IneligibleError,
    QParams,
    operand,
    requantization,
)
from neutron_recipes.lowering.cortex_m.weights import weights_of


def lower_linear(build: Builder, node: Node, result: QParams) -> Node:
    """`addmm` and `mm`."""
    given = arguments(node)
    if (given.get("alpha", 1), given.get("beta", 1)) != (1, 1):
        raise IneligibleError("The kernel has neither alpha nor beta.")
    first, bias = (given["mat1"], given["self"]) if "mat1" in given else (given["self"], None)
    source, qparams = operand(first)
    weights = weights_of(build, given["mat2"], bias, qparams, result, axis=1)
    if len(set(zip(weights.multipliers, weights.shifts, strict=True))) > 1:
        raise IneligibleError("The kernel takes one scale for all weights.")
    return build.call(
        build.ops.quantized_linear.default,
        *(build.contiguous(source), build.constant(weights.steps)),
        # The M33's kernel reads the bias. Only Helium's reads the sums that could follow it.
        *(build.constant(weights.bias), None),
        *(-qparams.zero_point, 0, result.zero_point),
        *(weights.multipliers[:1], weights.shifts[:1], result.high, result.low),
    )


def lower_batched(build: Builder, node: Node, result: QParams) -> Node:
    left, right = map(operand, node.args)
    factor = left.qparams.scale * right.qparams.scale / result.scale
    scaling = requantization(factor, LARGEST_PRODUCT * shape_of(left.node)[-1])
    return build.call_with_scratch(
        build.ops.quantized_batch_matmul.default,
        *(build.contiguous(left.node), -left.qparams.zero_point),
        *(build.permute(right.node, [0, 2, 1]), -right.qparams.zero_point),
        *(result.zero_point, *scaling),
    )
