"""Neutron's runtime takes a channels-last tensor only where it would otherwise transpose one.

It transposes none with a single channel, such as a grey image. This is from its source, in
`NeutronBackend::execute`.
"""

import operator

import torch
from executorch.exir.lowered_backend_module import LoweredBackendModule
from executorch.exir.pass_base import ExportPass
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.layout import add_copy, is_permuted
from neutron_recipes.graph.operators import is_quantize
from neutron_recipes.toolchain.compiler import BOARD_BACKEND_ID, HOST_BACKEND_ID, payload_of
from neutron_recipes.upstream.private_names import edge_ops

FAULT = Fault(
    "delegate_layout",
    harm="Neutron's runtime refuses this tensor in channels-last order, as it does any with one "
    "channel.",
    repair="It is contiguous where it enters or leaves the NPU.",
)


def repair(graph: GraphModule, findings: Findings) -> PassResult:
    entering: list[tuple[Node, Node]] = []
    leaving: list[Node] = []
    target = torch.ops.higher_order.executorch_call_delegate
    for call in graph.graph.find_nodes(op="call_function", target=target):
        delegate: LoweredBackendModule = getattr(graph, call.args[0].target)
        if delegate.backend_id in (BOARD_BACKEND_ID, HOST_BACKEND_ID):
            payload = payload_of(delegate)
            inputs = zip(call.args[1:], payload.channels_last_inputs, strict=True)
            entering += [(call, node) for node, flag in inputs if _is_refused(node, flag)]
            results = delegate.original_module.graph.output_node().args[0]
            outputs = zip(results, payload.channels_last_outputs, strict=True)
            leaving += [node for node, flag in outputs if _is_refused(node, flag)]
    places = [_layer(node) for node in (*(node for _, node in entering), *leaving)]
    if not findings.to_repair(FAULT, places):
        return PassResult(graph, False)
    for call, node in entering:
        source = _layer(node)
        if source.op == "placeholder" and (value := source.meta["val"]).is_contiguous():
            # The same memory in both orders, so the input needs no copy.
            source.meta["val"] = value.new_empty(value.shape)
        else:
            call.replace_input_with(node, add_copy(call, node))
    for node in leaving:
        _trace_as_contiguous(node)
    graph.recompile()
    return PassResult(ExportPass()(graph).graph_module, True)


def _is_refused(node: Node, is_transposed: bool) -> bool:
    value = node.meta["val"]
    return is_permuted(value) and not (is_transposed and value.shape[-3] > 1)


def _layer(node: Node) -> Node:
    while is_quantize(node) or node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return node


def _trace_as_contiguous(quantize: Node) -> None:
    """A delegate's results get the layout that running its partition in torch gives them."""
    graph, source = quantize.graph, quantize.all_input_nodes[0]
    with graph.inserting_before(quantize):
        shape = list(source.meta["val"].shape)
        view = graph.call_function(edge_ops.aten.view_copy.default, (source, shape))
    view.meta = source.meta | {"val": source.meta["val"].new_empty(shape)}
    quantize.replace_input_with(source, view)
    quantize.meta["val"] = quantize.meta["val"].new_empty(shape)
    assert graph.owning_module is not None
    graph.owning_module.recompile()
