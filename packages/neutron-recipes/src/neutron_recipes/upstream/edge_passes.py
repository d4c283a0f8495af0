"""Runs ExecuTorch's Neutron edge passes to the graph that its pass manager gives, in linear time.

Those passes make one change, recompile or retrace the graph, and start over at its top, and the
manager retraces after every pass of every round. Here each is shown one node at a time, and the
graph is retraced once for each round that has changed it.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from executorch.backends.nxp.edge_passes.convert_reshaping_nodes_to_view import (
    ConvertReshapingNodesToViewPass,
)
from executorch.backends.nxp.edge_passes.move_auxiliary_operator_into_separate_qdq_cluster_pass import (  # noqa: E501
    MoveLeadingAuxiliaryOperatorIntoSeparateQDQClusterPass,
    MoveTrailingAuxiliaryOperatorIntoSeparateQDQClusterPass,
)
from executorch.backends.nxp.edge_passes.neutron_edge_pass import NeutronEdgePass
from executorch.backends.nxp.edge_passes.neutron_edge_pass_manager import NeutronEdgePassManager
from executorch.backends.nxp.edge_passes.remove_additional_quantize_dequantize_nodes_pass import (
    RemoveAdditionalQDQClustersPass,
)
from executorch.exir.pass_base import ExportPass
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult

from neutron_recipes.upstream.partitioner import ClusterRecognizer
from neutron_recipes.upstream.rebinding import rebound

Step = Callable[[GraphModule], PassResult]


def prepare_for_partitioning(graph: GraphModule) -> PassResult:
    """Matches `NeutronEdgePassManager()`."""
    pass_types, _ = _stock_schedule()
    return _run_until_stable([_as_step(pass_type()) for pass_type in pass_types], graph)


def drop_conversions(graph: GraphModule) -> PassResult:
    """Matches `NeutronEdgePassManager([RemoveAdditionalQDQClustersPass()])`."""
    return _run_until_stable([_drop_each_conversion], graph)


@functools.cache
def _stock_schedule() -> tuple[list[type[ExportPass]], int]:
    """Read from ExecuTorch's manager, so that a new release's passes are picked up."""
    manager = NeutronEdgePassManager()
    return [type(inspect.unwrap(each)) for each in manager.passes], manager.steps


def _run_until_stable(steps: Sequence[Step], graph: GraphModule) -> PassResult:
    is_modified = False
    for _ in range(_stock_schedule()[1]):
        round_modified = False
        for step in steps:
            graph, modified = step(graph)
            round_modified |= modified
        if not round_modified:
            break
        is_modified = True
        # This names the nodes as the stock manager leaves them.
        graph = ExportPass()(graph).graph_module
    return PassResult(graph, is_modified)


def _as_step(edge_pass: Any) -> Step:
    kind = type(edge_pass)
    if kind in (
        MoveLeadingAuxiliaryOperatorIntoSeparateQDQClusterPass,
        MoveTrailingAuxiliaryOperatorIntoSeparateQDQClusterPass,
    ):
        run = rebound(kind.run, QDQClusterRecognizer=ClusterRecognizer)
        return functools.partial(_node_by_node, functools.partial(run, edge_pass))
    if kind is ConvertReshapingNodesToViewPass:
        return functools.partial(_node_by_node, edge_pass.run)
    if isinstance(edge_pass, NeutronEdgePass):
        return functools.partial(_repeated, edge_pass.run)
    step: Step = edge_pass
    return step


def _repeated(run: Step, graph: GraphModule) -> PassResult:
    is_modified = False
    for _ in range(len(graph.graph.nodes)):
        graph, modified = run(graph)
        if not modified:
            break
        is_modified = True
    return PassResult(graph, is_modified)


def _drop_each_conversion(graph: GraphModule) -> PassResult:
    run = rebound(RemoveAdditionalQDQClustersPass.run, QDQClusterRecognizer=ClusterRecognizer)
    edge_pass = RemoveAdditionalQDQClustersPass()
    edge_pass.recompile_module = lambda graph: graph
    return _node_by_node(functools.partial(run, edge_pass), graph)


def _node_by_node(run: Callable[[Any], PassResult], graph: GraphModule) -> PassResult:
    view = _OneNodeGraph(graph.graph)
    owner = SimpleNamespace(graph=view, recompile=lambda: None)
    is_modified = False
    pending = [node for node in reversed(graph.graph.nodes) if node.op == "call_function"]
    while pending:
        node = pending.pop()
        if node._erased:
            continue
        view.nodes, inputs = [node], node.all_input_nodes
        if run(owner).modified:
            is_modified = True
            # Starting over would find these first, if the change has made them match.
            pending += [node, *inputs]
    if view.has_dead_code:
        graph.graph.eliminate_dead_code()
    return PassResult(graph, is_modified)


class _OneNodeGraph:
    """Passes edits on to a graph, but lists only `nodes`, and leaves dead code for later."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.nodes: list[Node] = []
        self.has_dead_code = False

    def eliminate_dead_code(self) -> None:
        self.has_dead_code = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._graph, name)
