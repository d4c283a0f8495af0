"""Decomposed attention leaves its result in another order in memory than it was traced with."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.aliases import viewed
from neutron_recipes.graph.editing import add_call, clone_graph, fake_mode
from neutron_recipes.graph.operators import calls
from neutron_recipes.graph.retracing import retrace, substitute

FAULT = Fault(
    "attention_layout",
    harm="a reshape of its result fails once the attention is decomposed.",
    repair="The result is copied first.",
    has_old_bytes=False,
)

_RESHAPING = ("view", "view_as", "reshape", "reshape_as", "flatten")


def repair(graph: GraphModule, findings: Findings) -> None:
    attentions = [node for node in graph.graph.nodes if calls(node, "scaled_dot_product_attention")]
    if not attentions:
        return
    table = torch.export.default_decompositions().materialize()
    broken = [each for each in attentions if _breaks(graph, each, table)]
    for node in findings.to_repair(FAULT, broken):
        again = add_call(node, node.target, *node.args, **node.kwargs)  # type: ignore[arg-type]
        order = torch.contiguous_format
        substitute(node, add_call(node, torch.ops.aten.clone.default, again, memory_format=order))


def _breaks(graph: GraphModule, attention: Node, table: Any) -> bool:
    """Whether a reshape that is traced as a view would have to copy."""
    trial = clone_graph(graph).graph
    views = [node for node in trial.nodes if calls(node, *_RESHAPING) and viewed(node)]
    (moved,) = (node for node in trial.nodes if node.name == attention.name)
    moved.meta["val"] = _decomposed_result(attention, table)
    retrace(list(moved.users), has_moved=True)
    return not all(map(viewed, views))


def _decomposed_result(attention: Node, table: Any) -> torch.Tensor:
    sources = attention.all_input_nodes

    def call(*values: torch.Tensor) -> object:
        given = dict(zip(sources, values, strict=True))
        args, kwargs = map_arg((attention.args, attention.kwargs), given.__getitem__)
        return attention.target(*args, **kwargs)  # type: ignore[operator]

    traced = [each.meta["val"] for each in sources]
    with fake_mode(attention), torch.no_grad():
        result: torch.Tensor = make_fx(call, table)(*traced)(*traced)
    return result
