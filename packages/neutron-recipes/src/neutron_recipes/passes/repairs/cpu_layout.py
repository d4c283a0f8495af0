"""Most CPU kernels refuse a channels-last tensor, and some read it as a contiguous one."""

import torch
from executorch.exir.pass_base import ExportPass
from executorch.exir.passes.legalize_portable_dim_order_pass import LegalizePortableDimOrderPass
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.layout import CHANNELS_LAST, add_copy, is_permuted, order_of
from neutron_recipes.graph.operators import calls
from neutron_recipes.upstream.kernels import CONVOLUTION_CAN_CHANGE_LAYOUT, TAKE_CHANNELS_LAST

FAULT = Fault(
    "cpu_layout",
    harm="its CPU kernel fails on a channels-last tensor (error 0x12), or misreads it.",
    repair="It gets a contiguous copy.",
)


def repair(graph: GraphModule, findings: Findings) -> PassResult:
    # `to_executorch` will do this, which serves some kernels and changes what others are given.
    legalized = LegalizePortableDimOrderPass()(graph).graph_module
    refusing = findings.to_repair(FAULT, list(filter(_refuses_its_layout, legalized.graph.nodes)))
    if not refusing:
        return PassResult(graph, False)
    graph = legalized
    # Again, because a result in a third order turns contiguous, and so changes its users' inputs.
    for _ in range(len(graph.graph.nodes)):
        if not refusing:
            break
        graph = _with_contiguous_inputs(graph, refusing)
        refusing = list(filter(_refuses_its_layout, graph.graph.nodes))
    return PassResult(graph, True)


def _with_contiguous_inputs(graph: GraphModule, refusing: list[Node]) -> GraphModule:
    contiguous: dict[Node, Node] = {}
    for node in refusing:
        if _asks_for_an_unstated_order(node):
            node.update_kwarg("dim_order", sorted(CHANNELS_LAST))
            continue
        for source in node.all_input_nodes:
            if is_permuted(source.meta.get("val")):
                if source not in contiguous:
                    contiguous[source] = add_copy(node, source)
                node.replace_input_with(source, contiguous[source])
        # Back again, because delegates and the caller expect the layout that they were traced with.
        for result in list(node.users) if isinstance(node.meta["val"], (list, tuple)) else [node]:
            if order_of(result.meta["val"]) == CHANNELS_LAST:
                users = list(result.users)
                restored = add_copy(result.next, result, CHANNELS_LAST)
                contiguous[restored] = result
                for user in users:
                    user.replace_input_with(result, restored)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    retraced: GraphModule = ExportPass()(graph).graph_module
    return retraced


def _asks_for_an_unstated_order(node: Node) -> bool:
    """With one channel, the program may state another order than channels-last."""
    is_copy = calls(node, "_clone_dim_order", "_to_dim_order_copy")
    is_asked = is_copy and bool(node.kwargs.get("dim_order") == list(CHANNELS_LAST))
    return is_asked and order_of(node.meta["val"]) != CHANNELS_LAST


def _refuses_its_layout(node: Node) -> bool:
    if _asks_for_an_unstated_order(node):
        return True
    if calls(node, "convolution") and not CONVOLUTION_CAN_CHANGE_LAYOUT:
        # Channels-last weights give a channels-last result, whatever the input's layout.
        given, result = (each.meta["val"] for each in (node.all_input_nodes[0], node))
        is_odd = is_permuted(result) and order_of(result) != CHANNELS_LAST
        return is_odd or order_of(given) != order_of(result)
    if not hasattr(node.target, "overloadpacket") or calls(node, *TAKE_CHANNELS_LAST):
        return False
    values = [each.meta.get("val") for each in node.all_input_nodes]
    permuted = [is_permuted(each) for each in values if isinstance(each, torch.Tensor)]
    if torch.Tag.pointwise in getattr(node.target, "tags", ()):
        return any(permuted) and not all([*permuted, is_permuted(node.meta["val"])])
    return any(permuted)
