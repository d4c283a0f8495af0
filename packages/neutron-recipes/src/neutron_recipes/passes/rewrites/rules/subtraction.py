"""`c - x` is captured as `rsub`, which is not quantized. It is `sub` with a constant tensor."""

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, constant, source_of

EMITS = ("aten.sub.Tensor",)


def applies(node: Node, scope: Scope) -> bool:
    if not calls(node, "rsub") or arguments(node)["alpha"] != 1:
        return False
    minuend = scope.constant(node.args[1])
    return minuend is not None and shape_of(source_of(node)) == shape_of(node)


def rewrite(node: Node, scope: Scope) -> Node:
    minuend = scope.constant(node.args[1])
    assert minuend is not None
    return call(node, aten.sub.Tensor, constant(node, minuend), source_of(node))
