"""Sigmoid and tanh count as fused activations, so the layer before them gets their range."""

from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.operators import calls
from neutron_recipes.scales import annotations
from neutron_recipes.scales.ranges import RangeStats

FAULT = Fault(
    "fused_sigmoid",
    harm="the input of this activation is clipped to the range of its output.",
    repair="The layer before it has a range of its own.",
    in_annotations=True,
)


def repair(graph: GraphModule, findings: Findings, stats: RangeStats) -> None:
    for node in findings.to_repair(FAULT, list(filter(_is_fused, graph.graph.nodes))):
        annotations.unfuse(node, stats.is_qat)
        annotations.share_with_users(node)


def _is_fused(node: Node) -> bool:
    return calls(node, "sigmoid", "tanh") and annotations.is_fused(node)
