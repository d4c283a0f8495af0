"""A part of a `chunk` or an `unbind`, a `narrow` and an index are all slices."""

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, dim_of, source_of, whole_of

EMITS = ("aten.slice_copy.Tensor", "aten.view_copy.default")


def applies(node: Node, scope: Scope) -> bool:
    whole = whole_of(node)
    if not calls(whole, "chunk", "unbind", "select", "narrow") or scope.is_written(node):
        return False
    source = source_of(whole)
    # The batch may be of another size in calibration and training.
    return (
        len(whole.all_input_nodes) == 1
        and dim_of(source, arguments(whole)["dim"]) > 0
        and scope.is_quantized(source)
    )


def rewrite(node: Node, scope: Scope) -> Node:
    whole = whole_of(node)
    source, given = source_of(whole), arguments(whole)
    dim = dim_of(source, given["dim"])
    drops_dim = calls(whole, "unbind", "select")
    length = 1 if drops_dim else shape_of(node)[dim]
    if whole is node:
        start = given["index" if drops_dim else "start"] % shape_of(source)[dim]
    else:
        start = node.args[1] * (1 if drops_dim else whole.meta["val"][0].shape[dim])  # type: ignore[operator]
    part = call(node, aten.slice.Tensor, source, dim, start, start + length)
    return call(node, aten.squeeze.dim, part, dim) if drops_dim else part
