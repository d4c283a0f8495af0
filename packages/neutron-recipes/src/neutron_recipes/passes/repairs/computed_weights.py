"""PTQ folds BatchNorm only with stored weights, and pruning and weight norm compute theirs."""

from torch import nn
from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.constants import constants_of
from neutron_recipes.graph.editing import add_constant
from neutron_recipes.graph.operators import calls
from neutron_recipes.passes.repairs.shared_layer import is_folded_into, keep_apart

FAULT = Fault(
    "computed_weights",
    harm="folding its BatchNorm fails on weights that are computed, as by pruning or weight norm.",
    repair="They are computed beforehand, unless they depend on the input.",
    has_old_bytes=False,
)


def repair(graph: GraphModule, findings: Findings) -> None:
    norms = [node for node in graph.graph.nodes if _computed_operands(node)]
    if not findings.to_repair(FAULT, [norm.all_input_nodes[0] for norm in norms]):
        return
    constants = constants_of(graph)
    for norm in norms:
        operands = _computed_operands(norm)
        if all(constants.holds(operand) for _, operand in operands):
            for user, operand in operands:
                value = nn.Parameter(constants.value(operand))
                user.replace_input_with(operand, add_constant(user, "_computed", value))
        else:
            keep_apart(norm)
    graph.graph.eliminate_dead_code()


def _computed_operands(norm: Node) -> list[tuple[Node, Node]]:
    """Those of a BatchNorm and of the layer that it would be folded into, each with its user."""
    if not (calls(norm, "batch_norm") and is_folded_into(layer := norm.all_input_nodes[0])):
        return []
    return [
        (user, operand)
        for user in (layer, norm)
        for operand in user.args[1:]
        if isinstance(operand, Node) and operand.op != "get_attr"
    ]
