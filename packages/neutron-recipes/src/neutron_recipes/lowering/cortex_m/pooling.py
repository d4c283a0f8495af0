"""Pools and means. Their kernels keep the input's scale, so a table changes it afterwards."""

import math
from typing import Any

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import arguments
from neutron_recipes.lowering.cortex_m.builder import Builder
from neutron_recipes.lowering.cortex_m.convolution import pair
from neutron_recipes.lowering.cortex_m.movement import padded
from neutron_recipes.lowering.cortex_m.quantized import (
    INT8_MAX,
    INT8_MIN,
    IneligibleError,
    Operand,
    QParams,
    operand,
    requantization,
)
from neutron_recipes.lowering.cortex_m.tables import rescale

# An average is rounded to its input's steps, so a result with finer ones would lose bits.
_TOLERATED_REFINEMENT = 2


def lower_max(build: Builder, node: Node, result: QParams) -> Node:
    given = arguments(node)
    source, qparams = _image(build, given["self"])
    if pair(given["dilation"]) != [1, 1]:
        raise IneligibleError("The kernel has no dilation.")
    window, stride, padding = _geometry(given)
    # The kernel has no ceil_mode. The least value fills the windows that reach past the edge.
    sizes = zip(shape_of(source)[2:], node.meta["val"][0].shape[2:], strict=True)
    beyond = [
        max((after - 1) * stride[axis] + window[axis] - before - 2 * padding[axis], 0)
        for axis, (before, after) in enumerate(sizes)
    ]
    pooled = build.call(
        build.ops.quantized_max_pool2d.default,
        padded(build, source, [0] * 4, [0, 0, *beyond], INT8_MIN),
        *(window, stride, padding, [1, 1], False),
        *(qparams.zero_point, qparams.zero_point, INT8_MIN, INT8_MAX),
    )
    return rescale(build, Operand(pooled, qparams), result)


def lower_average(build: Builder, node: Node, result: QParams) -> Node:
    given = arguments(node)
    source, qparams = _image(build, given["self"])
    if given["divisor_override"] is not None:
        raise IneligibleError("The kernel has no divisor_override.")
    window, stride, padding = _geometry(given)
    if given["count_include_pad"] and any(padding):
        if given["ceil_mode"]:
            raise IneligibleError("The kernel cannot count the padding in ceil_mode.")
        # The kernel averages only what is inside the image.
        source = padded(build, source, [0, 0, *padding], [0, 0, *padding], qparams.zero_point)
        padding = [0, 0]
    geometry = window, stride, padding, given["ceil_mode"]
    return _average(build, Operand(source, qparams), result, *geometry)


def lower_adaptive(build: Builder, node: Node, result: QParams) -> Node:
    source = _image(build, node.args[0])
    sizes = list(zip(shape_of(source.node)[2:], shape_of(node)[2:], strict=True))
    if any(before % after for before, after in sizes):
        raise IneligibleError("Its windows are not all of one size.")
    window = [before // after for before, after in sizes]
    return _average(build, source, result, window, window, [0, 0], False)


def lower_mean(build: Builder, node: Node, result: QParams) -> Node:
    source, qparams = operand(node.args[0])
    shape = shape_of(source)
    dims = sorted(dim % len(shape) for dim in arguments(node).get("dim") or range(len(shape)))
    if len(shape) != 4 or dims != [2, 3]:
        # As an image with one channel, whose rows are averaged.
        kept = [dim for dim in range(len(shape)) if dim not in dims]
        rows, columns = (math.prod(shape[dim] for dim in each) for each in (kept, dims))
        source = build.view(build.permute(source, kept + dims), (1, 1, rows, columns))
        window = [1, columns]
    else:
        window = list(shape[2:])
    image = Operand(build.channels_last(source), qparams)
    return build.view(_average(build, image, result, window, window, [0, 0], False), shape_of(node))


def _image(build: Builder, node: object) -> Operand:
    source, qparams = operand(node)
    if len(shape_of(source)) != 4:
        raise IneligibleError("The kernel takes only a batch of images.")
    return Operand(build.channels_last(source), qparams)


def _geometry(given: dict[str, Any]) -> tuple[list[int], list[int], list[int]]:
    window = pair(given["kernel_size"])
    return window, pair(given["stride"] or window), pair(given["padding"])


def _average(build: Builder, source: Operand, result: QParams, *geometry: Any) -> Node:
    image, qparams = source
    if qparams.scale > _TOLERATED_REFINEMENT * result.scale:
        raise IneligibleError("The kernel would round its result to the input's coarser steps.")
    pooled = build.call_with_scratch(
        build.ops.quantized_avg_pool2d.default,
        *(image, *geometry, qparams.zero_point, *requantization(qparams.scale, 1)),
    )
    return rescale(build, Operand(pooled, qparams), result)
