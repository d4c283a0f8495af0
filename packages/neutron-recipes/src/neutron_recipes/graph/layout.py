"""The order of a tensor's dimensions in memory, as a saved program will state it."""

import torch
from executorch.exir.tensor import dim_order_from_stride
from torch.fx import GraphModule, Node

from neutron_recipes.graph.aliases import dependents
from neutron_recipes.graph.provenance import inherit_origin
from neutron_recipes.graph.table import Trait, has
from neutron_recipes.upstream.private_names import copy_in_order

CHANNELS_LAST = (0, 2, 3, 1)


def order_of(value: torch.Tensor) -> tuple[int, ...]:
    return tuple(dim_order_from_stride(value.stride()))


def is_permuted(value: object) -> bool:
    return isinstance(value, torch.Tensor) and order_of(value) != tuple(range(value.dim()))


def relax_views(captured: GraphModule) -> GraphModule:
    """Make a `reshape`, which is lowered alike, of each `view` that needs the traced layout.

    Tracing drops the `contiguous()` after a permutation that undoes a channels-last layout. But
    samples are contiguous, and repairs and quantization change layouts too.
    """
    permutes = (node for node in captured.graph.nodes if has(node, Trait.PERMUTES))
    undoing = (node for node in permutes if is_permuted(node.all_input_nodes[0].meta.get("val")))
    for node in dependents(undoing):
        if node.target == torch.ops.aten.view.default:
            node.target = torch.ops.aten.reshape.default
            captured.recompile()
    return captured


def add_copy(before: Node, source: Node, order: tuple[int, ...] | None = None) -> Node:
    """`source` in another order, by default the contiguous one. It needs a retrace afterwards."""
    order = order or tuple(range(source.meta["val"].dim()))
    with before.graph.inserting_before(before):
        node = before.graph.call_function(copy_in_order, (source,), {"dim_order": list(order)})
    inherit_origin(node, before)
    node.meta["val"] = source.meta["val"]
    return node
