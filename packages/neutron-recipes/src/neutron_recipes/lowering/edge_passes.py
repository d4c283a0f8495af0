"""Runs ExecuTorch's Neutron edge passes without the retraces that change nothing."""

import functools
import inspect
from collections.abc import Callable, Sequence

from executorch.backends.nxp.edge_passes.neutron_edge_pass import NeutronEdgePass
from executorch.backends.nxp.edge_passes.neutron_edge_pass_manager import NeutronEdgePassManager
from executorch.backends.nxp.edge_passes.remove_additional_quantize_dequantize_nodes_pass import (
    RemoveAdditionalQDQClustersPass,
)
from executorch.exir import EdgeProgramManager
from executorch.exir.pass_base import ExportPass
from torch.fx import GraphModule
from torch.fx.passes.infra.pass_base import PassResult

from neutron_recipes.findings import Findings
from neutron_recipes.graph.layout import is_permuted
from neutron_recipes.passes import phases, registry


def prepare_for_partitioning(graph: GraphModule) -> PassResult:
    pass_types, rounds = _stock_schedule()
    return _run_until_stable([pass_type() for pass_type in pass_types], rounds, graph)


def remove_leftover_quantization(
    manager: EdgeProgramManager, findings: dict[str, Findings]
) -> EdgeProgramManager:
    passes, rounds = [RemoveAdditionalQDQClustersPass()], _stock_schedule()[1]
    stock = functools.partial(_run_until_stable, passes, rounds)

    def clean(findings: Findings, graph: GraphModule) -> PassResult:
        return registry.run(phases.Cleaning(findings, graph, stock)).drop_conversions(graph)

    return _transform(manager, clean, findings)


def repair_lowered(
    manager: EdgeProgramManager, findings: dict[str, Findings]
) -> EdgeProgramManager:
    def reorder(findings: Findings, graph: GraphModule) -> PassResult:
        result = registry.run(phases.Permuted(findings, graph)).graph
        return PassResult(result, result is not graph)

    nodes = (
        node for name in manager.methods for node in manager.exported_program(name).graph.nodes
    )
    if any(is_permuted(node.meta.get("val")) for node in nodes):
        manager = _transform(manager, reorder, findings)
    for name in manager.methods:
        registry.run(phases.Lowered(findings[name], manager.exported_program(name)))
    return manager


def _transform(
    manager: EdgeProgramManager,
    step: Callable[[Findings, GraphModule], PassResult],
    findings: dict[str, Findings],
) -> EdgeProgramManager:
    steps = {name: [functools.partial(step, findings[name])] for name in manager.methods}
    return manager.transform(steps)


@functools.cache
def _stock_schedule() -> tuple[list[type[ExportPass]], int]:
    """Read from ExecuTorch's manager, so that a new release's passes are picked up."""
    manager = NeutronEdgePassManager()
    return [type(inspect.unwrap(each)) for each in manager.passes], manager.steps


def _run_until_stable(passes: Sequence[ExportPass], rounds: int, graph: GraphModule) -> PassResult:
    """Same graph as `NeutronEdgePassManager`, which retraces after every pass in every round."""
    is_modified = False
    for _ in range(rounds):
        round_modified = False
        for edge_pass in passes:
            # `run` makes one change, if there is one to make, and does not retrace.
            is_neutron_pass = isinstance(edge_pass, NeutronEdgePass)
            step = edge_pass.run if is_neutron_pass else edge_pass
            for _ in range(len(graph.graph.nodes) if is_neutron_pass else 1):
                graph, modified = step(graph)
                round_modified |= modified
                if not modified:
                    break
        if not round_modified:
            break
        is_modified = True
        # This names the nodes as the stock manager leaves them.
        graph.recompile()
        graph = ExportPass()(graph).graph_module
    return PassResult(graph, is_modified)
