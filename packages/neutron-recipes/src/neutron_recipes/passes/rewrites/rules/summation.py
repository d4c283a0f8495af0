"""A `sum` is a mean times a count. Neutron's own `sum` cannot have a range of its own."""

import math

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import (
    arguments,
    calls,
)
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, constant, source_of

EMITS = ("aten.mean.dim", "aten.mul.Tensor")


def applies(node: Node, scope: Scope) -> bool:
    is_whole_mean = node.target == aten.mean.default
    return (calls(node, "sum") or is_whole_mean) and bool(shape_of(source_of(node)))


def rewrite(node: Node, scope: Scope) -> Node:
    given, shape = arguments(node), shape_of(source_of(node))
    dims = list(given.get("dim") or range(len(shape)))
    mean = call(node, aten.mean.dim, source_of(node), dims, given.get("keepdim", False))
    if calls(node, "mean"):
        return mean
    count = math.prod(shape[dim] for dim in dims)
    return call(node, aten.mul.Tensor, mean, constant(node, count))
