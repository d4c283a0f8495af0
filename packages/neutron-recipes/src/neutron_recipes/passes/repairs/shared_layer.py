"""BatchNorm is folded into weights that another call of the layer uses too."""

import dataclasses

import torch
from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.editing import add_alias, add_call, shape_of, stored_value
from neutron_recipes.graph.operators import arguments, calls, operator_name

FAULT = Fault(
    "shared_layer",
    harm="BatchNorm is folded into weights that another call uses too.",
    repair="Each call has weights of its own.",
)

_CONVOLUTIONS = (
    *("conv1d", "conv2d", "conv3d"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
)


def repair(graph: GraphModule, findings: Findings, *, delegates: bool) -> None:
    harmed = [
        node
        for node in graph.graph.nodes
        if _is_normalized(node) and any(map(_is_shared, _weights(node)))
    ]
    # The converter fails on a shared bias.
    fails = delegates and any(_is_shared(bias) for node in harmed for bias in _weights(node)[1:])
    for node in findings.to_repair(dataclasses.replace(FAULT, has_old_bytes=not fails), harmed):
        untie(node)


def untie(layer: Node) -> None:
    for weight in filter(_is_shared, _weights(layer)):
        layer.replace_input_with(weight, add_alias(weight))


def keep_apart(norm: Node) -> None:
    """A copy before a BatchNorm keeps it from being folded."""
    norm.update_arg(0, add_call(norm, torch.ops.aten.clone.default, norm.args[0]))


def is_folded_into(layer: Node) -> bool:
    """Whether a BatchNorm after `layer` would be."""
    return calls(layer, *_CONVOLUTIONS) or (calls(layer, "linear") and len(shape_of(layer)) == 2)


def folds_across_groups(layer: Node) -> bool:
    """A transposed convolution's weights have only one group's channels on their second axis."""
    return "transpose" in operator_name(layer) and bool(arguments(layer)["groups"] > 1)


def _is_normalized(layer: Node) -> bool:
    return is_folded_into(layer) and any(calls(user, "batch_norm") for user in layer.users)


def _weights(layer: Node) -> list[Node]:
    """The weight, and then the bias."""
    return [each for each in layer.args[1:3] if isinstance(each, Node)]


def _is_shared(weight: Node) -> bool:
    return len(weight.users) > 1 and stored_value(weight) is not None
