"""After sigmoid, tanh or softmax, an operator that only moves values gets two different ranges."""

from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.quantizer import SharedQuantizationSpec

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.operators import calls
from neutron_recipes.scales import annotations

FAULT = Fault(
    "moved_range",
    harm="its input and its result have different scales, which fails in the converter.",
    repair="Both have the range of the activation before it.",
    has_old_bytes=False,
    in_annotations=True,
)

# The partitioner takes these without comparing their scales.
_MOVING = ("pad", "slice", "upsample_nearest2d", "upsample_bilinear2d")
# These too, but only together with a neighbour.
_RESHAPING = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "dropout")


def repair(graph: GraphModule, findings: Findings) -> None:
    for node in findings.to_repair(FAULT, list(filter(_is_delegated_unequal, graph.graph.nodes))):
        annotations.share_with_users(annotations.range_owner(node))


def _is_delegated_unequal(node: Node) -> bool:
    owner = annotations.range_owner(node)
    if owner is node or not annotations.fixed_range(annotations.output_spec(owner)):
        return False
    if any(map(_is_shared, annotations.input_specs(node).values())):
        return False
    is_joined = any(_is_shared(annotations.input_specs(user).get(node)) for user in node.users)
    return calls(node, *_MOVING) or (calls(node, *_RESHAPING) and is_joined)


def _is_shared(spec: object) -> bool:
    return isinstance(spec, SharedQuantizationSpec)
