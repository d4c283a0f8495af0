"""Neutron's partitioner groups operators with their quantization, and asks only one of a group."""

from collections.abc import Iterable

from executorch.backends.nxp.neutron_partitioner import NXP_DELEGATION_TAG, NXP_DO_NOT_DELEGATE
from torch.fx import Graph, Node


def leaders(graph: Graph) -> dict[Node, Node]:
    """For each node, the one whose support decides where it runs."""
    named = {f"{node.name}_cluster": node for node in graph.nodes}
    return {node: named.get(node.meta.get("cluster", ""), node) for node in graph.nodes}


def withdraw(graph: Graph, nodes: Iterable[Node]) -> None:
    """Bar `nodes` from the NPU, and clear the tags for another partitioning."""
    leader_of = leaders(graph)
    for node in nodes:
        node.meta[NXP_DO_NOT_DELEGATE] = leader_of[node].meta[NXP_DO_NOT_DELEGATE] = True
    for node in graph.nodes:
        node.meta.pop(NXP_DELEGATION_TAG, None)
