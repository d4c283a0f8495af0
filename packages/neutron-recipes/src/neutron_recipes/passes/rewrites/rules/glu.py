"""`glu(x)` is the first half of `x` times the sigmoid of the second."""

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, dim_of, source_of

EMITS = ("aten.slice_copy.Tensor", "aten.sigmoid.default", "aten.mul.Tensor")


def applies(node: Node, scope: Scope) -> bool:
    return calls(node, "glu") and dim_of(node, arguments(node)["dim"]) > 0


def rewrite(node: Node, scope: Scope) -> Node:
    dim = dim_of(node, arguments(node)["dim"])
    half = shape_of(node)[dim]
    value, gate = (
        call(node, aten.slice.Tensor, source_of(node), dim, start, start + half)
        for start in (0, half)
    )
    return call(node, aten.mul.Tensor, value, call(node, aten.sigmoid.default, gate))
