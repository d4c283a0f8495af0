"""`hardsigmoid(x)` is `relu6(x + 3) * (1 / 6)`."""

from torch.fx import Node

from neutron_recipes.graph.operators import calls
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, constant, source_of

EMITS = ("aten.add.Tensor", "aten.hardtanh.default", "aten.mul.Tensor")


def applies(node: Node, scope: Scope) -> bool:
    return calls(node, "hardsigmoid")


def rewrite(node: Node, scope: Scope) -> Node:
    shifted = call(node, aten.add.Tensor, source_of(node), constant(node, 3))
    clipped = call(node, aten.hardtanh.default, shifted, 0.0, 6.0)
    return call(node, aten.mul.Tensor, clipped, constant(node, 1 / 6))
