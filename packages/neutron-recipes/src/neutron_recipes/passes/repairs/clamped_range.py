"""A clamp shares its input's range, whose steps may be too coarse for its bounds."""

from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.quantizer import QuantizationSpec, SharedQuantizationSpec

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.aliases import writes
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.scales import annotations
from neutron_recipes.scales.ranges import Range, RangeStats

FAULT = Fault(
    "clamped_range",
    harm="the result shares the range of a far larger input, and gets only a few steps.",
    repair="Its range is that of its bounds.",
    in_annotations=True,
)


def repair(graph: GraphModule, findings: Findings, stats: RangeStats) -> None:
    bounded = {node: bounds for node in graph.graph.nodes if (bounds := _bounds(node))}
    coarse = [node for node, bounds in bounded.items() if _is_coarse(node, bounds, stats)]
    for node in findings.to_repair(FAULT, coarse):
        source = node.all_input_nodes[0]
        # What the narrow range clips, the clamp would. Other users need it all.
        if len(source.users) > 1 or type(annotations.output_spec(source)) is not QuantizationSpec:
            copy = annotations.add_scaling(node, source, 1, stats.is_qat)
            annotations.replace_input(node, source, copy)
            source = copy
        annotations.annotation(source).output_qspec = annotations.fixed_spec(bounded[node])
        annotations.share_with_users(source)


def _bounds(node: Node) -> Range | None:
    shares = isinstance(annotations.output_spec(node), SharedQuantizationSpec)
    if not (shares and calls(node, "clamp", "hardtanh")) or writes(node):
        return None
    low, high = list(arguments(node).values())[1:3]
    are_numbers = isinstance(low, (int, float)) and isinstance(high, (int, float))
    return Range(min(low, 0), max(high, 0)) if are_numbers else None


def _is_coarse(node: Node, bounds: Range, stats: RangeStats) -> bool:
    shared = stats.range_of(annotations.range_owner(node))
    return shared is not None and bounds.is_lost_in(shared)
