"""PTQ folds a BatchNorm that follows a folded one into the bias alone."""

from torch.fx import GraphModule, Node
from torch.nn.utils.fusion import fuse_conv_bn_weights

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.constants import Constants, constants_of
from neutron_recipes.graph.editing import add_call, add_constant, replace
from neutron_recipes.graph.operators import arguments, calls, operator_name
from neutron_recipes.passes.repairs.shared_layer import folds_across_groups, is_folded_into

FAULT = Fault(
    "stacked_batch_norm",
    harm="this BatchNorm follows another, and its scale is lost when both are folded.",
    repair="They are folded one after the other.",
)


def repair(graph: GraphModule, findings: Findings) -> None:
    stacked = [node for node in graph.graph.nodes if _is_norm(node) and _is_norm(node.args[0])]
    if not stacked:
        return
    constants = constants_of(graph)
    harmed = [node for node in stacked if _is_folded(node.all_input_nodes[0], constants)]
    for norm in findings.to_repair(FAULT, harmed):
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
    own, norms = (
        {
            name: constants.value(value) if isinstance(value, Node) else value
            for name, value in arguments(node).items()
        }
        for node in (layer, norm)
    )
    mean, variance, eps = norms["running_mean"], norms["running_var"], norms["eps"]
    is_transposed = "transpose" in operator_name(layer)
    weight, bias = fuse_conv_bn_weights(
        own["weight"],
        own["bias"],
        mean,
        variance,
        eps,
        norms["weight"],
        norms["bias"],
        is_transposed,
    )
    stored = (add_constant(layer, "_folded", each) for each in (weight, bias))
    replace(norm, add_call(layer, layer.target, layer.args[0], *stored, *layer.args[3:]))  # type: ignore[arg-type]
    layer.graph.eliminate_dead_code()
