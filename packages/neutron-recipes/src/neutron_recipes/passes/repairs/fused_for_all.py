"""Before a `cat`, an activation is fused into its layer even if that layer has other users."""

import dataclasses

from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.clusters import CARRIED_ACTIVATIONS
from neutron_recipes.graph.operators import calls
from neutron_recipes.options.recipe_type import NXPRecipeType
from neutron_recipes.scales import annotations

FAULT = Fault(
    "fused_for_all",
    harm="the other users of its input get that input clipped to this activation's range.",
    repair="The layer before it has a range of its own.",
    in_annotations=True,
)


def repair(graph: GraphModule, findings: Findings, recipe_type: NXPRecipeType) -> None:
    # The converter refuses such an activation.
    fault = dataclasses.replace(FAULT, has_old_bytes=not recipe_type.delegates)
    for node in findings.to_repair(fault, list(filter(_clips_for_others, graph.graph.nodes))):
        annotations.unfuse(node, recipe_type.is_qat)


def _clips_for_others(node: Node) -> bool:
    if not (calls(node, *CARRIED_ACTIVATIONS) and annotations.is_fused(node)):
        return False
    (layer,) = node.all_input_nodes
    return any(layer in annotations.input_specs(user) for user in layer.users)
