"""PTQ folds BatchNorm into the layer before it, even if that layer's result has other users."""

from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.editing import add_call
from neutron_recipes.graph.operators import calls
from neutron_recipes.passes.repairs.shared_layer import is_folded_into, untie

FAULT = Fault(
    "shared_batch_norm_input",
    harm="this BatchNorm is folded into the layer before it, whose other users get its result too.",
    repair="It is folded into a copy of that layer.",
)


def repair(graph: GraphModule, findings: Findings) -> None:
    for norm in findings.to_repair(FAULT, list(filter(_shares_its_input, graph.graph.nodes))):
        layer = norm.all_input_nodes[0]
        if len(layer.users) > 1:
            # Beside the layer, because its input may be overwritten later.
            copy = add_call(layer, layer.target, *layer.args, **layer.kwargs)  # type: ignore[arg-type]
            untie(copy)
            norm.replace_input_with(layer, copy)


def _shares_its_input(node: Node) -> bool:
    if not calls(node, "batch_norm"):
        return False
    layer = node.all_input_nodes[0]
    return len(layer.users) > 1 and is_folded_into(layer)
