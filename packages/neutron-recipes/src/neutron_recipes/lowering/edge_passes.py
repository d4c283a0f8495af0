"""Runs the registry's passes on the edge programs, once their partitions are delegated."""

import functools
from collections.abc import Callable

from executorch.exir import EdgeProgramManager
from torch.fx import GraphModule
from torch.fx.passes.infra.pass_base import PassResult

from neutron_recipes.findings import Findings
from neutron_recipes.graph.layout import is_permuted
from neutron_recipes.passes import phases, registry
from neutron_recipes.upstream.edge_passes import drop_conversions


def remove_leftover_quantization(
    manager: EdgeProgramManager, findings: dict[str, Findings]
) -> EdgeProgramManager:
    def clean(findings: Findings, graph: GraphModule) -> PassResult:
        cleaning = registry.run(phases.Cleaning(findings, graph, drop_conversions))
        return cleaning.drop_conversions(graph)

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
