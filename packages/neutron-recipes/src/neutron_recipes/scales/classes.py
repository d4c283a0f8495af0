"""Tensors that must share a scale form a class, and get one observer from torchao."""

from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.quantizer import SharedQuantizationSpec

from neutron_recipes.scales.annotations import fixed_range, input_specs, output_spec
from neutron_recipes.scales.ranges import Range
from neutron_recipes.upstream.private_names import observer_groups

# A node's result, or an input as one user takes it: (source, user).
Member = Node | tuple[Node, Node]


@dataclass(eq=False)
class ScaleClass:
    """`spec` says how the scale of all members is found."""

    spec: Any = None


def scale_classes(graph: GraphModule) -> dict[Member, ScaleClass]:
    """The class of each annotated tensor, as torchao would group them now."""
    specs: dict[Member, Any] = {}
    for node in graph.graph.nodes:
        specs |= {(source, node): spec for source, spec in input_specs(node).items()}
        specs[node] = output_spec(node)
    # torchao fails on a tensor that shares the range of one that has none.
    while rangeless := [member for member, spec in specs.items() if _is_rangeless(spec, specs)]:
        for member in rangeless:
            del specs[member]
    groups = observer_groups(specs)
    classes = {group: ScaleClass() for group in groups.values()}
    for member, spec in reversed(specs.items()):
        if not isinstance(spec, SharedQuantizationSpec):
            classes[groups[member]].spec = spec
    return {member: classes[groups[member]] for member in specs}


def owner_of(node: Node) -> Node:
    """The node whose range `node`'s result has inherited, or else itself."""
    while isinstance(spec := output_spec(node), SharedQuantizationSpec):
        if not isinstance(spec.edge_or_node, Node):
            break
        node = spec.edge_or_node
    return node


def fixed_range_of(node: Node) -> Range | None:
    """The range of `node`'s result, if no observer is asked for it."""
    return fixed_range(output_spec(owner_of(node)))


def _is_rangeless(spec: Any, specs: dict[Member, Any]) -> bool:
    is_shared = isinstance(spec, SharedQuantizationSpec)
    return spec.edge_or_node not in specs if is_shared else spec is None
