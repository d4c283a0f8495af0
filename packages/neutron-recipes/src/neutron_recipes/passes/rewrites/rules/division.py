"""`x / c` is `x * (1 / c)`. ExecuTorch does some of these itself, with a tensor as large as `x`."""

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, constant, source_of

EMITS = ("aten.mul.Tensor",)


def applies(node: Node, scope: Scope) -> bool:
    if not calls(node, "div", "true_divide") or arguments(node).get("rounding_mode"):
        return False
    divisor = scope.constant(node.args[1])
    return (
        divisor is not None
        and bool(divisor.reciprocal().isfinite().all())
        and shape_of(source_of(node)) == shape_of(node)
    )


def rewrite(node: Node, scope: Scope) -> Node:
    divisor = scope.constant(node.args[1])
    assert divisor is not None
    return call(node, aten.mul.Tensor, source_of(node), constant(node, divisor.reciprocal()))
