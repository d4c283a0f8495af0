"""Runs a captured graph for a look at its values, and leaves no trace."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from neutron_recipes.graph.aliases import state_kept

Watcher = Callable[[Node, torch.Tensor], None]


def run_watched(graph: GraphModule, sample: Sequence[torch.Tensor], watcher: Watcher) -> list[Any]:
    """Show `watcher` each float result, and return the graph's outputs."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]), state_kept(graph):
        inputs = (tensor.clone() for tensor in sample)
        return list(_Watched(graph, watcher).run(*inputs, enable_io_processing=False))


class _Watched(Interpreter):
    def __init__(self, graph: GraphModule, watcher: Watcher) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self._watcher = watcher

    def run_node(self, n: Node) -> Any:
        value = super().run_node(n)
        if isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel():
            self._watcher(n, value)
        return value
