"""A BatchNorm that is folded wrongly into the layer before it, or whose settings QAT replaces."""

import torch
from torch import nn
from torch.fx import Node
from torch.fx.node import map_arg
from torch.nn.utils.fusion import fuse_conv_bn_weights

from neutron_recipes.findings import Fault
from neutron_recipes.graph.constants import Constants, constants_of
from neutron_recipes.graph.editing import add_call, add_constant, replace, shape_of
from neutron_recipes.graph.operators import arguments, calls, operator_name, running_variance
from neutron_recipes.graph.provenance import layer_name
from neutron_recipes.graph.table import Trait, has
from neutron_recipes.passes import phases
from neutron_recipes.passes.kinds import Repair, where
from neutron_recipes.upstream.pt2e import QAT_DROPOUT, QAT_EPS, QAT_MOMENTUM

STACKED_BATCH_NORM = Fault(
    "stacked_batch_norm",
    harm="this BatchNorm follows another, and its scale is lost when both are folded.",
    repair="They are folded one after the other.",
)
COMPUTED_WEIGHTS = Fault(
    "computed_weights",
    harm="folding its BatchNorm fails on weights that are computed, as by pruning or weight norm.",
    repair="They are computed beforehand, unless they depend on the input.",
    has_old_bytes=False,
)
QAT_SETTINGS = Fault(
    "qat_settings",
    harm="QAT replaces BatchNorm's eps with 1e-05 and its momentum with 0.1, and dropout's p with "
    "0.5, which changes the model.",
    repair="The model's own values are kept.",
)


def is_folded_into(layer: Node) -> bool:
    """Whether a BatchNorm after `layer` would be."""
    return has(layer, Trait.CONVOLVES) or (calls(layer, "linear") and len(shape_of(layer)) == 2)


def is_folded_norm(node: Node) -> bool:
    return calls(node, "batch_norm") and is_folded_into(node.all_input_nodes[0])


def folds_across_groups(layer: Node) -> bool:
    """A transposed convolution's weights have only one group's channels on their second axis."""
    return "transpose" in operator_name(layer) and bool(arguments(layer)["groups"] > 1)


def keep_apart(norm: Node) -> None:
    """A copy before a BatchNorm keeps it from being folded."""
    norm.update_arg(0, add_call(norm, torch.ops.aten.clone.default, norm.args[0]))


def _stacked(phase: phases.Captured) -> list[Node]:
    """PTQ folds a BatchNorm that follows a folded one into the bias alone."""
    norms = [node for node in phase.graph.graph.nodes if _is_norm(node) and _is_norm(node.args[0])]
    if not norms:
        return []
    constants = constants_of(phase.graph)
    return [node for node in norms if _is_folded(node.all_input_nodes[0], constants)]


def _fold_earlier(norms: list[Node], phase: phases.Captured) -> None:
    constants = constants_of(phase.graph)
    for norm in norms:
        # An earlier one on the same input may have done this.
        if _is_norm(earlier := norm.all_input_nodes[0]):
            _fold(earlier, constants)


def _is_norm(node: object) -> bool:
    return calls(node, "batch_norm")


def _is_folded(norm: Node, constants: Constants) -> bool:
    source = norm.all_input_nodes[0]
    if norm.args[4] is None or not all(map(constants.holds, norm.all_input_nodes[1:])):
        return False
    if _is_norm(source):
        return _is_folded(source, constants)
    is_stored = all(map(constants.holds, source.all_input_nodes[1:]))
    return is_folded_into(source) and is_stored and not folds_across_groups(source)


def _fold(norm: Node, constants: Constants) -> None:
    """Into a copy of the layer, which may have other users."""
    layer = norm.all_input_nodes[0]
    own, given = (map_arg(arguments(node), constants.value) for node in (layer, norm))
    statistics = (given[name] for name in ("running_mean", "running_var", "eps", "weight", "bias"))
    is_transposed = "transpose" in operator_name(layer)
    folded = fuse_conv_bn_weights(own["weight"], own["bias"], *statistics, transpose=is_transposed)  # type: ignore[misc]
    stored = (add_constant(layer, "_folded", each) for each in folded)
    replace(norm, add_call(layer, layer.target, layer.args[0], *stored, *layer.args[3:]))  # type: ignore[arg-type]
    layer.graph.eliminate_dead_code()


def _computed_operands(norm: Node) -> list[tuple[Node, Node]]:
    """The weights that are not stored, of a BatchNorm and its layer, each with its user."""
    return [
        (user, operand)
        for user in ((norm.all_input_nodes[0], norm) if is_folded_norm(norm) else ())
        for operand in user.args[1:]
        if isinstance(operand, Node) and operand.op != "get_attr"
    ]


def _compute_beforehand(norms: list[Node], phase: phases.Captured) -> None:
    constants = constants_of(phase.graph)
    for norm in norms:
        operands = _computed_operands(norm)
        if all(constants.holds(operand) for _, operand in operands):
            for user, operand in operands:
                value = nn.Parameter(constants.value(operand))
                user.replace_input_with(operand, add_constant(user, "_computed", value))
        else:
            keep_apart(norm)
    phase.graph.graph.eliminate_dead_code()


def _with_own_settings(phase: phases.Preparing) -> list[Node]:
    def would_change(node: Node) -> bool:
        given = arguments(node)
        if running_variance(node):
            return bool(
                given["eps"] != QAT_EPS or (phase.trains and given["momentum"] != QAT_MOMENTUM)
            )
        return phase.trains and calls(node, "dropout") and given["p"] != QAT_DROPOUT

    return where(would_change)(phase)


def _keep_settings(nodes: list[Node], phase: phases.Preparing) -> None:
    # By their statistics, because preparation replaces the nodes.
    phase.qat_settings = {
        variance.target: (arguments(node)["momentum"], arguments(node)["eps"])
        for node in nodes
        if (variance := running_variance(node))
    }


PASSES = (
    Repair(STACKED_BATCH_NORM, phases.Captured, _stacked, _fold_earlier, phases.is_ptq),
    Repair(
        COMPUTED_WEIGHTS,
        phases.Captured,
        where(_computed_operands),
        _compute_beforehand,
        phases.is_ptq,
        label=lambda norm, _: layer_name(norm.all_input_nodes[0]),
    ),
    Repair(QAT_SETTINGS, phases.Preparing, _with_own_settings, _keep_settings, phases.is_qat),
)
