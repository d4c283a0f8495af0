"""Pools that have no kernel, and a max pool whose result the converter loses."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from neutron_recipes.findings import Fault
from neutron_recipes.graph.editing import add_call, replace, shape_of
from neutron_recipes.graph.operators import (
    arguments,
    is_dequantize,
    is_quantize,
    operator_name,
    short_name,
)
from neutron_recipes.graph.retracing import substitute
from neutron_recipes.passes import phases
from neutron_recipes.passes.kinds import Repair, each_place, where
from neutron_recipes.upstream.kernels import COPIES_POOLED_OUTPUT, portable_kernels

POOL_KERNEL = Fault(
    "pool_kernel",
    harm="ExecuTorch has no kernel for this pool, so the program does not load.",
    repair="It is made of pools in two dimensions.",
)
MAX_POOL_USERS = Fault(
    "max_pool_users",
    harm="its result has several users, and the TFLite graph gives one of them a tensor that "
    "nothing writes.",
    repair="They all read a tensor that is written.",
    has_old_bytes=False,
)

aten = torch.ops.aten

_KERNELS: dict[object, str] = {
    aten.adaptive_max_pool1d.default: "adaptive_max_pool2d.out",
    aten.adaptive_max_pool2d.default: "adaptive_max_pool2d.out",
    aten.adaptive_max_pool3d.default: "adaptive_max_pool3d.out",
    aten.adaptive_avg_pool3d.default: "_adaptive_avg_pool3d.out",
    aten.avg_pool3d.default: "avg_pool3d.out",
    aten.max_pool3d.default: "max_pool3d_with_indices.out",
}
# The arguments that have a number for each dimension, and the number that pools nothing.
_NEUTRAL = {"kernel_size": 1, "stride": 1, "padding": 0, "dilation": 1}


def _lacks_kernel(node: Node) -> bool:
    if node.target not in _KERNELS or _KERNELS[node.target] in portable_kernels():
        return False
    if node.target == aten.adaptive_avg_pool3d.default and set(shape_of(node)[-3:]) == {1}:
        return False  # It is decomposed into a mean.
    results = _used_results(node)
    return len(results) == 1 and results[0].meta["val"].is_floating_point()


def _pool_in_two_dimensions(node: Node) -> None:
    (values,) = _used_results(node)
    substitute(values, _pooled(node, shape_of(values)))
    if values is not node:
        for unused in [*node.users, node]:
            node.graph.erase_node(unused)


def _used_results(node: Node) -> list[Node]:
    if isinstance(node.meta["val"], torch.Tensor):
        return [node]
    return [each for each in node.users if each.users]


def _pooled(node: Node, wanted: Sequence[int]) -> Node:
    """Each of these pools is separable: a volume's planes are pooled, and then its depth."""
    result = node.all_input_nodes[0]
    rank = int(short_name(operator_name(node))[-2])
    if rank == 2:
        return _pool_2d(node, result, wanted[-2:], (0, 1))
    channels, *sizes = shape_of(result)[-rank - 1 :]
    if rank == 1:
        row = _reshaped(node, result, channels, 1, *sizes)
        result = _pool_2d(node, row, (1, wanted[-1]), (None, 0))
    else:
        planes = _reshaped(node, result, channels * sizes[0], *sizes[1:])
        result = _pool_2d(node, planes, wanted[-2:], (1, 2))
        columns = _reshaped(node, result, channels, sizes[0], area := math.prod(wanted[-2:]))
        result = _pool_2d(node, columns, (wanted[-3], area), (0, None))
    return _reshaped(node, result, *wanted[1:])


def _reshaped(node: Node, source: Node, *sizes: int) -> Node:
    return add_call(node, aten.reshape.default, source, [-1, *sizes])


def _pool_2d(node: Node, source: Node, size: Sequence[int], dims: Sequence[int | None]) -> Node:
    """Pool `source` to `size`, as `node` pools its `dims`. None leaves a dimension as it is."""
    name = short_name(operator_name(node))
    if name.startswith("adaptive_max"):
        return _adaptive_max(node, source, size)
    if name.startswith("adaptive_avg"):
        return add_call(node, aten.adaptive_avg_pool2d.default, source, list(size))
    given: dict[str, Any] = arguments(node)
    del given["self"]
    given["stride"] = given["stride"] or given["kernel_size"]
    for key in given.keys() & _NEUTRAL.keys():
        numbers = given[key] * (3 // len(given[key]))
        given[key] = [_NEUTRAL[key] if dim is None else numbers[dim] for dim in dims]
    if given.get("divisor_override") and None in dims:
        given["divisor_override"] = 1
    elif given["kernel_size"] == given["stride"] == [1, 1] and not given.get("divisor_override"):
        return source
    pool = aten.max_pool2d if name.startswith("max") else aten.avg_pool2d
    return add_call(node, pool.default, source, *given.values())


def _adaptive_max(node: Node, source: Node, size: Sequence[int]) -> Node:
    window = [1, 1]
    for dim, count in zip((-2, -1), size, strict=True):
        length = shape_of(source)[dim]
        if length % count == 0:
            window[dim] = length // count
            continue
        maxima = []
        for index in range(count):
            start, end = index * length // count, math.ceil((index + 1) * length / count)
            part = add_call(node, aten.slice.Tensor, source, dim, start, end)
            maxima.append(add_call(node, aten.amax.default, part, [dim], True))
        source = add_call(node, aten.cat.default, maxima, dim)
    if window == [1, 1]:
        return source
    return add_call(node, aten.max_pool2d.default, source, window, window)


def _dequantized_twice(phase: phases.Partition) -> dict[Node, Node]:
    """Each max pool with the quantization of its result, as in ResNet's stem."""
    return {
        result.all_input_nodes[0]: quantize
        for result in phase.graph.graph.find_nodes(op="call_function", target=operator.getitem)
        for quantize in filter(is_quantize, result.users)
        if len(quantize.users) > 1 and not (_leaves(quantize) and COPIES_POOLED_OUTPUT)
    }


def _dequantize_once(pools: dict[Node, Node], _: phases.Partition) -> None:
    for quantize in pools.values():
        first, *others = sorted(filter(is_dequantize, quantize.users))
        for each in others:
            replace(each, first)
        if _leaves(quantize):
            first.update_arg(0, _pooled_again(quantize))


def _leaves(quantize: Node) -> bool:
    return not all(map(is_dequantize, quantize.users))


def _pooled_again(quantize: Node) -> Node:
    result = quantize.all_input_nodes[0]
    copies: dict[Node, Node] = {}
    with quantize.graph.inserting_before(quantize):
        for node in (result.all_input_nodes[0], result, quantize):
            copies[node] = quantize.graph.node_copy(node, lambda each: copies.get(each, each))
    return copies[quantize]


PASSES = (
    Repair(POOL_KERNEL, phases.Captured, where(_lacks_kernel), each_place(_pool_in_two_dimensions)),
    Repair(MAX_POOL_USERS, phases.Partition, _dequantized_twice, _dequantize_once),
)
