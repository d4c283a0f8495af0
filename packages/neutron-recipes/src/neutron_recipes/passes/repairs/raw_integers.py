"""ExecuTorch runs a CPU `permute` or `cat` on int8, by dropping the conversions around it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from executorch.backends.nxp.neutron_partitioner import QDQClusterRecognizer
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.clusters import CARRIED_ACTIVATIONS
from neutron_recipes.graph.editing import clone_graph, replace
from neutron_recipes.graph.operators import calls, is_qdq, is_quantize
from neutron_recipes.upstream.isolation import failed_tracing_unlogged
from neutron_recipes.upstream.private_names import edge_ops

FAULT = Fault(
    "raw_integers",
    harm="an operator beside it computes on int8 steps as if they were the values.",
    repair="It stays float.",
)

_SHIELD = "neutron_shield"


def repair(
    graph: GraphModule, findings: Findings, drop_conversions: Callable[[GraphModule], PassResult]
) -> PassResult:
    """Run that pass, but hide from it the places that it would break."""
    harmed, fault = list(filter(_is_harmed, graph.graph.nodes)), FAULT
    if harmed and not findings.allow(FAULT) and _fails(drop_conversions, graph):
        fault = dataclasses.replace(FAULT, has_old_bytes=False)
    if not findings.to_repair(fault, harmed):
        return drop_conversions(graph)
    for node in harmed:
        users = list(node.users)
        with graph.graph.inserting_after(node):
            shield = graph.graph.call_function(edge_ops.aten.alias_copy.default, (node,))
        shield.meta = {**node.meta, _SHIELD: True}
        for user in users:
            user.replace_input_with(node, shield)
    graph = drop_conversions(graph).graph_module
    for shield in [node for node in graph.graph.nodes if _SHIELD in node.meta]:
        replace(shield, shield.all_input_nodes[0])
    graph.recompile()
    return PassResult(graph, True)


def _fails(drop_conversions: Callable[[GraphModule], PassResult], graph: GraphModule) -> bool:
    """Some operators refuse integers."""
    try:
        with failed_tracing_unlogged():
            drop_conversions(clone_graph(graph))
    except RuntimeError:
        return True
    return False


def _is_harmed(node: Node) -> bool:
    if not calls(node, "permute_copy", "cat"):
        return False
    cluster = QDQClusterRecognizer().get_qdq_cluster(node)
    conversions = list(filter(is_qdq, cluster))
    if not conversions or not all(_same_qparams(conversions[0], each) for each in conversions):
        return False
    inner = [each for each in cluster if not is_quantize(each)]
    has_other_user = any(user not in cluster for each in inner for user in each.users)
    return has_other_user or any(calls(each, *CARRIED_ACTIVATIONS) for each in inner)


def _same_qparams(first: Node, second: Node) -> bool:
    """With twice the pass's own tolerance, as it compares neighbours."""
    found: list[Any] = [first.args[1:3], second.args[1:3]]
    are_numbers = all(isinstance(scale, float) for scale, _ in found)
    return are_numbers and np.allclose(found[0], found[1], rtol=2e-5, atol=2e-8)
