"""A cast to the same type, and the like, leaves a copy on the CPU and hides the range behind it."""

from torch.fx import Node

from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.passes.rewrites.scope import Scope, source_of

EMITS = ()


def applies(node: Node, scope: Scope) -> bool:
    if calls(node, "feature_dropout", "alpha_dropout"):
        return not scope.trains and not arguments(node)["train"]
    is_lone = calls(node, "cat") and len(arguments(node)["tensors"]) == 1
    copies = is_lone or calls(node, "to", "type_as", "alias", "clone", "contiguous")
    if not copies or scope.is_written(node):
        return False
    before, after = source_of(node).meta["val"], node.meta["val"]
    # A copy keeps its values when the original is written to.
    return before.stride() == after.stride() and not scope.is_written(source_of(node))


def rewrite(node: Node, scope: Scope) -> Node:
    return source_of(node)
