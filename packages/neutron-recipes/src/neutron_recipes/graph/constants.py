"""The values that follow from a graph's stored tensors alone."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from neutron_recipes.graph.aliases import state_of, writes
from neutron_recipes.graph.editing import stored_value


class Constants:
    """`stored` gives a node's tensor if it is one that never changes. Values are computed late."""

    def __init__(self, graph: Graph, stored: Callable[[Node], torch.Tensor | None]) -> None:
        self._stored = stored
        self._computed: set[Node] = set()
        self._values: dict[Node, Any] = {}
        for node in graph.nodes:
            if _is_pure(node) and all(map(self.holds, node.all_input_nodes)):
                self._computed.add(node)

    def holds(self, node: Node) -> bool:
        return node in self._computed or self._stored(node) is not None

    def value(self, node: Node) -> Any:
        """None for a node that is not constant."""
        if node not in self._computed:
            tensor = self._stored(node)
            return None if tensor is None else tensor.detach()
        if node not in self._values:
            args, kwargs = map_arg((node.args, node.kwargs), self.value)
            self._values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
        return self._values[node]


def constants_of(captured: GraphModule) -> Constants:
    """For a graph that is not going to be trained."""
    state = state_of(captured)
    return Constants(captured.graph, lambda node: None if node in state else stored_value(node))


def _is_pure(node: Node) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    if is_random or not hasattr(node.target, "overloadpacket"):
        return False
    # A tensor that starts as zeros, say, and is then written to, has no one value.
    return not any(writes(each) and each.args[0] is node for each in node.users) and not writes(
        node
    )
