"""`contiguous` before a `view` is a `reshape`, which the quantizer knows."""

from torch.fx import Node

from neutron_recipes.graph.operators import calls
from neutron_recipes.passes.rewrites.scope import Scope, source_of

EMITS = ("aten.view_copy.default",)


def applies(node: Node, scope: Scope) -> bool:
    if not calls(node, "contiguous") or scope.is_written(node) or scope.is_written(source_of(node)):
        return False
    only_reshaped = all(calls(user, "view", "reshape", "flatten") for user in node.users)
    return only_reshaped and scope.is_quantized(source_of(node))


def rewrite(node: Node, scope: Scope) -> Node:
    return source_of(node)
