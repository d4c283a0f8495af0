"""`x ** 2` is `x * x`."""

from torch.fx import Node

from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, source_of

EMITS = ("aten.mul.Tensor",)


def applies(node: Node, scope: Scope) -> bool:
    is_power = node.target in (aten.pow.Tensor_Scalar, aten.pow_.Scalar)
    return calls(node, "square") or (is_power and arguments(node)["exponent"] == 2)


def rewrite(node: Node, scope: Scope) -> Node:
    return call(node, aten.mul.Tensor, source_of(node), source_of(node))
