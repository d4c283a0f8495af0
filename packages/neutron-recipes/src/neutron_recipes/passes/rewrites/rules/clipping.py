"""The quantizer knows `clamp` and `hardtanh`, and not torch's other names for them."""

from torch.fx import Node

from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, source_of

EMITS = ("aten.clamp.default", "aten.hardtanh.default")


def applies(node: Node, scope: Scope) -> bool:
    has_numbers = len(node.all_input_nodes) == 1
    return calls(node, "relu6", "clip", "clamp_min", "clamp_max") and has_numbers


def rewrite(node: Node, scope: Scope) -> Node:
    if calls(node, "relu6"):
        return call(node, aten.hardtanh.default, source_of(node), 0.0, 6.0)
    given = arguments(node)
    return call(node, aten.clamp.default, source_of(node), given.get("min"), given.get("max"))
