"""An equal value may lie otherwise in memory, which matters to the calls that follow it."""

import heapq
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from neutron_recipes.graph.aliases import viewed
from neutron_recipes.graph.editing import add_call, fake_mode, replace
from neutron_recipes.graph.operators import calls

aten = torch.ops.aten

# Each equals the view wherever that works, and takes any layout.
_RESHAPE_FOR: dict[object, Any] = {
    aten.view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
}


def substitute(old: Node, new: Node) -> None:
    """`replace`, for a `new` whose strides may differ."""
    users = [user for user in old.users if user is not new]
    replace(old, new)
    retrace(users, has_moved=_strides(old) != _strides(new))


def add_same_view(before: Node, view: Node, args: Any) -> Node:
    """`view` with other arguments, of which the first may have any strides."""
    source, *rest = args
    if calls(view, "as_strided") and view.all_input_nodes[0].meta["val"].is_contiguous():
        source = add_call(before, aten.contiguous.default, source)
    target = _RESHAPE_FOR.get(view.target, view.target)
    return add_call(before, target, source, *rest, **view.kwargs)


def retrace(nodes: list[Node], *, has_moved: bool) -> None:
    """Update the traced values from `nodes` on, for as long as strides or memory are passed on."""
    pending, moved = sorted(set(nodes)), set(nodes if has_moved else ())
    while pending:
        node = heapq.heappop(pending)
        if node.op != "call_function" or "val" not in node.meta:
            continue
        if node in moved:
            _accept_any_layout(node)
        before = _strides(node)
        node.meta["val"] = _traced_value(node)
        if _strides(node) != before:
            moved.update(node.users)
        elif not viewed(node):
            continue
        for user in node.users.keys() - pending:
            heapq.heappush(pending, user)


def _accept_any_layout(node: Node) -> None:
    # In place, because a view may carry a note that its size follows the batch.
    node.target = _RESHAPE_FOR.get(node.target, node.target)
    if calls(node, "as_strided"):
        node.update_arg(0, add_call(node, aten.contiguous.default, node.args[0]))


def _traced_value(node: Node) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
    with fake_mode(node), torch.no_grad():
        return node.target(*args, **kwargs)  # type: ignore[operator]


def _strides(node: Node) -> list[tuple[int, ...]]:
    value = node.meta.get("val")
    values = value if isinstance(value, (list, tuple)) else [value]
    return [each.stride() for each in values if isinstance(each, torch.Tensor)]
