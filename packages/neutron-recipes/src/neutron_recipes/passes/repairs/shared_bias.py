"""A bias takes its scale from the layer's input, so calls on different inputs cannot share it."""

from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.editing import add_alias, stored_value
from neutron_recipes.scales import annotations

FAULT = Fault(
    "shared_bias",
    harm="the layer's calls need different scales for one bias, which fails in the converter.",
    repair="Each call has a bias of its own.",
    has_old_bytes=False,
)


def repair(graph: GraphModule, findings: Findings) -> None:
    later_calls: dict[Node, Node] = {}
    for bias in graph.graph.find_nodes(op="get_attr"):
        calls = [user for user in bias.users if _derives_scale(user, bias)]
        if stored_value(bias) is not None and len(set(map(_input_owner, calls))) > 1:
            later_calls |= dict.fromkeys(calls[1:], bias)
    for layer in findings.to_repair(FAULT, later_calls):
        annotations.replace_input(layer, later_calls[layer], add_alias(later_calls[layer]))


def _derives_scale(layer: Node, bias: Node) -> bool:
    return hasattr(annotations.input_specs(layer).get(bias), "derived_from")


def _input_owner(layer: Node) -> Node:
    source = next(iter(annotations.input_specs(layer)))
    return annotations.range_owner(source)
