"""A signal's average, and `max(dim)` without its indices, are `mean`, `amax` or `amin`."""

from torch.fx import Node

from neutron_recipes.graph.operators import arguments
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, source_of, whole_of

EMITS = ("aten.mean.dim", "aten.amax.default", "aten.amin.default")

_REDUCTIONS: dict[object, object] = {
    aten.adaptive_avg_pool1d.default: aten.mean.dim,
    aten.max.dim: aten.amax.default,
    aten.min.dim: aten.amin.default,
}


def applies(node: Node, scope: Scope) -> bool:
    pool = whole_of(node)
    if pool.target not in _REDUCTIONS:
        return False
    needs_indices = pool is not node and any(each.args[1] and each.users for each in pool.users)
    return not needs_indices and set(arguments(pool).get("output_size", [1])) == {1}


def rewrite(node: Node, scope: Scope) -> Node:
    pool = whole_of(node)
    given = arguments(pool)
    dims = [given["dim"]] if "dim" in given else list(range(-len(given["output_size"]), 0))
    return call(node, _REDUCTIONS[pool.target], source_of(pool), dims, given.get("keepdim", True))
