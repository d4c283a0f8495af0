"""Quantization puts a copy between a tensor and its views, so a write to one misses the others.

A tensor that is made to be written to, as by `torch.zeros`, becomes a weight and fares no better.
"""

import math
import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from neutron_recipes.errors import ModelError
from neutron_recipes.findings import Fault
from neutron_recipes.graph.aliases import (
    base_of,
    dependents,
    out_of_place,
    state_of,
    viewed,
    writes,
)
from neutron_recipes.graph.editing import add_call, add_constant, shape_of
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.graph.provenance import layer_name
from neutron_recipes.graph.retracing import add_same_view, retrace
from neutron_recipes.graph.table import Trait, has
from neutron_recipes.passes import phases
from neutron_recipes.passes.kinds import Repair

VIEW_WRITE = Fault(
    "view_write",
    harm="this write goes to a copy or a constant, so what reads the tensor gets other values.",
    repair="It builds a new tensor instead.",
)

aten = torch.ops.aten


def _lost_writes(phase: phases.Captured) -> dict[Node, list[Node]]:
    """Each with its family: all nodes in the same memory, of which the first owns it."""
    graph = phase.graph
    families: dict[Node, list[Node]] = {}
    order = {node: position for position, node in enumerate(graph.graph.nodes)}
    for node in order:
        families.setdefault(base_of(node), []).append(node)
    varying = dependents([*graph.graph.find_nodes(op="placeholder"), *state_of(graph)])
    return {
        write: family
        for family in families.values()
        # ExecuTorch computes constants beforehand, with their writes.
        if varying.intersection(family)
        for write in family
        if writes(write) and (family[0] not in varying or _is_lost(write, family, order))
    }


def _rebuild_all(lost: dict[Node, list[Node]], phase: phases.Captured) -> None:
    nodes = list(phase.graph.graph.nodes)
    for base, family in {family[0]: family for family in lost.values()}.items():
        _rebuild(base, family, nodes)


def _is_lost(write: Node, family: list[Node], order: dict[Node, int]) -> bool:
    """Whether anything is meant to see the write, other than through the write's own result."""
    if family[0].op == "get_attr":
        # A buffer is not quantized before a write, but everything made from it is.
        return write.args[0] is not family[0]
    earlier = (node for node in family if order[node] < order[write])
    return any(order[user] > order[write] for node in earlier for user in node.users)


def _rebuild(base: Node, family: list[Node], nodes: list[Node]) -> None:
    """Make every write functional, and every read take its view of the latest whole tensor."""
    parents = {node: viewed(node) for node in family}
    changes = set(filter(writes, family))
    latest = base
    views: dict[Node, Node] = {}
    readers: list[Node] = []

    def read(node: Node, before: Node) -> Node:
        if node not in parents:
            return node
        if (parent := parents[node]) is None:
            return latest
        if node in changes:
            return read(parent, before)
        if node not in views:
            args = map_arg(node.args, lambda each: read(each, before))
            views[node] = add_same_view(before, node, args)
        return views[node]

    for node in nodes:
        if node in changes:
            args, kwargs = map_arg((node.args, node.kwargs), lambda each, at=node: read(each, at))  # type: ignore[misc]
            value, child = _result_of(node, args, kwargs), node
            while (parent := parents[child]) is not None:
                if child.target is operator.getitem:
                    parent = parent.all_input_nodes[0]
                    value = _scatter(child, parent, read(parent, node), value, node)
                elif child not in changes:
                    value = _written_back(child, parent, read(parent, node), value, node)
                child = parent
            latest = value
            views.clear()
        elif node not in parents:
            for source in filter(parents.__contains__, node.all_input_nodes):
                node.replace_input_with(source, read(source, node))
                readers.append(node)
    for node in reversed(family[1:]):
        node.graph.erase_node(node)
    if base.op == "get_attr":
        add_call(base.graph.output_node(), aten.copy_.default, base, latest)
    retrace(readers, has_moved=True)
    base.graph.eliminate_dead_code()


def _result_of(write: Node, args: Any, kwargs: Any) -> Node:
    """What the written tensor holds afterwards."""
    traced = write.meta["val"]
    if calls(write, "zero", "fill") and not isinstance(value := (*args, 0)[1], Node):
        return add_constant(write, "_filled", torch.full(traced.shape, value, dtype=traced.dtype))
    if calls(write, "copy", "fill"):
        source: Node = args[1]
        if source.meta["val"].dtype != traced.dtype:
            source = add_call(write, aten.to.dtype, source, traced.dtype)
        if shape_of(source) != traced.shape:
            source = add_call(write, aten.expand.default, source, list(traced.shape))
            source = add_call(write, aten.contiguous.default, source)
        return source
    functional = out_of_place(write)
    if functional is None:
        raise ModelError(
            f"{layer_name(write)} writes through a view, which quantization would lose. Compute a "
            "new tensor instead, as with torch.cat or torch.where."
        )
    return add_call(write, functional, *args, **kwargs)


def _written_back(view: Node, parent: Node, whole: Node, part: Node, at: Node) -> Node:
    """`whole`, with `part` where `view` looks. Reshaping and `cat` stay on the NPU."""
    shape, given = shape_of(parent), arguments(view)
    if has(view, Trait.PERMUTES):
        dims = list(given.get("dims", range(len(shape))))
        if "dims" not in given:
            first, second = given.get("dim0", 0), given.get("dim1", -1)
            dims[first], dims[second] = dims[second], dims[first]
        inverse = sorted(range(len(shape)), key=lambda index: dims[index] % len(shape))
        return add_call(at, aten.permute.default, part, inverse)
    if has(view, Trait.RESHAPES):
        return add_call(at, aten.reshape.default, part, list(shape))
    if has(view, Trait.COPIES):
        return part
    if not calls(view, "select", "slice") or given.get("step", 1) != 1:
        return _scatter(view, parent, whole, part, at)
    dim = given["dim"]
    if calls(view, "select"):
        start = given["index"] % shape[dim]
        part = add_call(at, aten.unsqueeze.default, part, dim % len(shape))
    else:
        start, _, _ = slice(given["start"], given["end"]).indices(shape[dim])
    stop = start + shape_of(part)[dim]
    pieces = [
        *([add_call(at, aten.slice.Tensor, whole, dim, 0, start)] if start else []),
        part,
        *(
            [add_call(at, aten.slice.Tensor, whole, dim, stop, shape[dim])]
            if stop < shape[dim]
            else []
        ),
    ]
    return add_call(at, aten.cat.default, pieces, dim) if len(pieces) > 1 else part


def _scatter(view: Node, parent: Node, whole: Node, part: Node, at: Node) -> Node:
    """For any other view: take it of the positions, to learn where each value belongs."""
    shape = shape_of(parent)
    positions = torch.arange(math.prod(shape))

    def replayed(node: Node) -> Any:
        if node is parent:
            return positions.view(shape)
        return node.target(*map_arg(node.args, replayed), **node.kwargs)  # type: ignore[operator]

    taken = replayed(view).flatten().clone()
    positions[taken] = len(positions) + torch.arange(len(taken))
    flat = [add_call(at, aten.reshape.default, each, [-1]) for each in (whole, part)]
    both = add_call(at, aten.cat.default, flat)
    picked = add_call(
        at, aten.index_select.default, both, 0, add_constant(at, "_places", positions)
    )
    return add_call(at, aten.reshape.default, picked, list(shape))


PASSES = (Repair(VIEW_WRITE, phases.Captured, _lost_writes, _rebuild_all),)
