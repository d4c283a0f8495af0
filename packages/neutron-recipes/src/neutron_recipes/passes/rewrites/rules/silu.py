"""`silu(x)` is `x * sigmoid(x)`."""

from torch.fx import Node

from neutron_recipes.graph.operators import calls
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, source_of

EMITS = ("aten.sigmoid.default", "aten.mul.Tensor")


def applies(node: Node, scope: Scope) -> bool:
    return calls(node, "silu")


def rewrite(node: Node, scope: Scope) -> Node:
    source = source_of(node)
    return call(node, aten.mul.Tensor, source, call(node, aten.sigmoid.default, source))
