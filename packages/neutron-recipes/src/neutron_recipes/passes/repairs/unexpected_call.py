"""Ordinary calls that crash ExecuTorch's or torchao's passes. Each has an equal that does not."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.aliases import writes
from neutron_recipes.graph.editing import add_call, add_constant, replace, shape_of
from neutron_recipes.graph.operators import arguments, calls, set_argument
from neutron_recipes.options.recipe_type import NXPRecipeType
from neutron_recipes.passes.repairs.shared_layer import (
    folds_across_groups,
    is_folded_into,
    keep_apart,
)

FAULT = Fault(
    "unexpected_call",
    harm="ExecuTorch fails on this way of calling the operator.",
    repair="It is called in an equal way.",
    has_old_bytes=False,
)

aten = torch.ops.aten


class _Case(NamedTuple):
    fails: Callable[[Node, NXPRecipeType], bool]
    rewrite: Callable[[Node], None]


def repair(graph: GraphModule, findings: Findings, recipe_type: NXPRecipeType) -> None:
    cases = {
        node: case for node in graph.graph.nodes for case in _CASES if case.fails(node, recipe_type)
    }
    for node in findings.to_repair(FAULT, cases):
        cases[node].rewrite(node)


def _pools_without_stride(node: Node, recipe_type: NXPRecipeType) -> bool:
    return recipe_type.delegates and calls(node, "avg_pool2d") and not arguments(node)["stride"]


def _give_stride(node: Node) -> None:
    set_argument(node, "stride", arguments(node)["kernel_size"])


def _is_fused_sigmoid_in_place(node: Node, _: NXPRecipeType) -> bool:
    if node.target != aten.sigmoid_.default:
        return False
    source = node.all_input_nodes[0]
    return is_folded_into(source) or calls(source, "batch_norm", "cat", "addmm", "mm")


def _out_of_place(node: Node) -> None:
    replace(node, add_call(node, aten.sigmoid.default, *node.args))


def _is_settled_rrelu(node: Node, _: NXPRecipeType) -> bool:
    return calls(node, "rrelu") and not arguments(node)["training"]


def _as_leaky_relu(node: Node) -> None:
    given = arguments(node)
    leaky_relu = aten.leaky_relu_ if writes(node) else aten.leaky_relu
    slope = (given["lower"] + given["upper"]) / 2
    replace(node, add_call(node, leaky_relu.default, node.args[0], slope))


def _adds_number_to_linear(node: Node, _: NXPRecipeType) -> bool:
    return (
        node.target == aten.add.Tensor
        and not isinstance(node.args[1], Node)
        and calls(layer := node.all_input_nodes[0], "linear")
        and len(layer.users) == 1
    )


def _number_as_tensor(node: Node) -> None:
    number = torch.tensor(node.args[1], dtype=node.meta["val"].dtype)
    node.update_arg(1, add_constant(node, "_number", number))


def _mixes_types(node: Node, _: NXPRecipeType) -> bool:
    """A number takes the tensor's type, so `mask * 0.5` multiplies by True, or by 0."""
    is_arithmetic = node.target in (
        aten.add.Tensor,
        aten.sub.Tensor,
        aten.mul.Tensor,
    ) and _is_float(node)
    return is_arithmetic and not any(map(_is_float, node.all_input_nodes))


def _convert_first(node: Node) -> None:
    for source in itertools.filterfalse(_is_float, node.all_input_nodes):
        node.replace_input_with(
            source, add_call(node, aten.to.dtype, source, node.meta["val"].dtype)
        )


def _is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return not isinstance(value, torch.Tensor) or value.is_floating_point()


def _splits_and_drops_a_part(node: Node, _: NXPRecipeType) -> bool:
    if not calls(node, "split", "split_with_sizes"):
        return False
    return 0 < sum(bool(part.users) for part in node.users) < len(node.meta["val"])


def _as_slices(node: Node) -> None:
    dim = arguments(node)["dim"]
    sizes = [part.shape[dim] for part in node.meta["val"]]
    for part in list(node.users):
        index = int(str(part.args[1]))
        start = sum(sizes[:index])
        replace(
            part, add_call(node, aten.slice.Tensor, node.args[0], dim, start, start + sizes[index])
        )
    node.graph.erase_node(node)


def _folds_without_statistics(node: Node, _: NXPRecipeType) -> bool:
    return _is_folded_norm(node) and arguments(node)["running_var"] is None


def _folds_across_groups(node: Node, _: NXPRecipeType) -> bool:
    return _is_folded_norm(node) and folds_across_groups(node.all_input_nodes[0])


def _trains_without_weights(node: Node, recipe_type: NXPRecipeType) -> bool:
    if not (recipe_type.is_qat and _is_folded_norm(node)) or calls(node.args[0], "linear"):
        return False
    given = arguments(node)
    return given["weight"] is None and given["running_var"] is not None


def _give_neutral_weights(node: Node) -> None:
    channels = shape_of(node)[1]
    set_argument(node, "weight", add_constant(node, "_ones", torch.ones(channels)))
    set_argument(node, "bias", add_constant(node, "_zeros", torch.zeros(channels)))


def _is_folded_norm(node: Node) -> bool:
    return calls(node, "batch_norm") and is_folded_into(node.all_input_nodes[0])


_CASES = (
    _Case(_pools_without_stride, _give_stride),
    _Case(_is_fused_sigmoid_in_place, _out_of_place),
    _Case(_is_settled_rrelu, _as_leaky_relu),
    _Case(_adds_number_to_linear, _number_as_tensor),
    _Case(_mixes_types, _convert_first),
    _Case(_splits_and_drops_a_part, _as_slices),
    _Case(_folds_without_statistics, keep_apart),
    _Case(_trains_without_weights, _give_neutral_weights),
    _Case(_folds_across_groups, keep_apart),
)
