"""Operators that only move or choose values. Rounding before them is as good as after them."""

from collections.abc import Sequence

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from neutron_recipes.graph.editing import add_call, shape_of
from neutron_recipes.graph.layout import CHANNELS_LAST
from neutron_recipes.graph.operators import arguments, calls, is_quantize
from neutron_recipes.graph.table import Trait, has
from neutron_recipes.lowering.cortex_m.builder import Builder, is_channels_last
from neutron_recipes.lowering.cortex_m.quantized import QParams, is_operand, operand
from neutron_recipes.upstream.private_names import edge_ops


def moves(node: Node) -> bool:
    if calls(node, "upsample_nearest2d"):
        sizes = zip(shape_of(node.all_input_nodes[0]), shape_of(node), strict=True)
        factors = arguments(node).get("scale_factors") or ()
        return not any(after % before for before, after in sizes) and not any(
            f % 1 for f in factors
        )
    return has(node, Trait.MOVES_INT8)


def keep_quantized(node: Node) -> None:
    """Moved int8 values are int8 still. Say so where the quantizer did not, as after `chunk`."""
    sources = float_inputs(node)
    found = {operand(each).qparams if is_operand(each) else None for each in sources}
    if len(found) != 1 or (qparams := found.pop()) is None or arguments(node).get("value"):
        return
    conversions = edge_ops.quantized_decomposed
    for result in list(node.users) if isinstance(node.meta["val"], (list, tuple)) else [node]:
        if users := [each for each in result.users if not is_quantize(each)]:
            after, more = result.next, (*qparams, torch.int8)
            steps = add_call(after, conversions.quantize_per_tensor.default, result, *more)
            values = add_call(after, conversions.dequantize_per_tensor.default, steps, *more)
            for user in users:
                user.replace_input_with(result, values)


def float_inputs(node: Node) -> list[Node]:
    values = ((each, each.meta.get("val")) for each in node.all_input_nodes)
    return [each for each, value in values if torch.is_tensor(value) and value.is_floating_point()]


def lower(build: Builder, node: Node, result: QParams, inputs: dict[Node, Node], part: int) -> Node:
    """`inputs` are in the steps of `result` already. `part` chooses among a split's results."""
    given = arguments(node)
    first = inputs[node.all_input_nodes[0]]
    if calls(node, "alias_copy", "clone"):
        return first
    if calls(node, "view_copy", "squeeze_copy", "unsqueeze_copy"):
        return build.view(first, shape_of(node))
    if calls(node, "permute_copy"):
        return build.permute(first, given["dims"])
    if calls(node, "upsample_nearest2d"):
        return _repeat_pixels(build, first, shape_of(node))
    if calls(node, "constant_pad_nd"):
        return _pad(build, first, given["pad"], result.step(given["value"]))
    if calls(node, "split_with_sizes_copy"):
        start = sum(given["split_sizes"][:part])
        bounds = given["dim"], start, start + given["split_sizes"][part]
        return build.call(edge_ops.aten.slice_copy.Tensor, build.contiguous(first), *bounds)
    args = map_arg(
        node.args, lambda each: build.contiguous(inputs[each]) if each in inputs else each
    )
    return build.call(node.target, *args, **node.kwargs)


def padded(
    build: Builder, source: Node, before: Sequence[int], after: Sequence[int], value: int
) -> Node:
    """`before` and `after` have four entries, of which the last are for `source`'s dimensions."""
    if not any((*before, *after)):
        return source
    # The kernel counts the dimensions as they lie in memory.
    order = CHANNELS_LAST if is_channels_last(source) else range(len(CHANNELS_LAST))
    sides = ([side[dim] for dim in order] for side in (before, after))
    return build.call(build.ops.pad.default, source, *sides, value)


def _repeat_pixels(build: Builder, source: Node, shape: Sequence[int]) -> Node:
    height, width = shape_of(source)[2:]
    planes = shape[0] * shape[1]
    pixels = build.contiguous(build.view(source, (planes, height, 1, width, 1)))
    blocks = [planes, height, shape[2] // height, width, shape[3] // width]
    return build.view(build.call(edge_ops.aten.expand_copy.default, pixels, blocks), shape)


def _pad(build: Builder, source: Node, sizes: Sequence[int], value: int) -> Node:
    if len(shape_of(source)) > len(CHANNELS_LAST) or min(sizes) < 0:
        portable = edge_ops.aten.constant_pad_nd.default
        return build.call(portable, build.contiguous(source), sizes, value)
    before, after = ([*sizes[side::2], 0, 0, 0][3::-1] for side in (0, 1))
    return padded(build, source, before, after, value)
