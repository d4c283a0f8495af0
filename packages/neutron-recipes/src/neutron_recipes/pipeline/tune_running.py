"""Runs the graphs of a search, quickly and without leaving a trace."""

from collections.abc import Sequence

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from neutron_recipes.data import LabelledSample
from neutron_recipes.graph.aliases import state_kept, state_of
from neutron_recipes.graph.editing import stored_value
from neutron_recipes.graph.operators import is_dequantize, is_static_dequantize, is_static_quantize
from neutron_recipes.upstream.inspection import flatten_outputs

Outputs = list[list[torch.Tensor]]


def outputs_of(graph: GraphModule, samples: Sequence[LabelledSample]) -> Outputs:
    """State is carried from one sample to the next, as on the board."""
    outputs = []
    with torch.no_grad(), state_kept(graph):
        for sample in samples:
            results = flatten_outputs(graph(*(each.clone() for each in sample.inputs)))
            outputs.append([each.clone() for each in results if isinstance(each, torch.Tensor)])
    return outputs


def streamline(quantized: GraphModule) -> None:
    """Dequantize the weights once, and round each activation in one step. The values stay."""
    graph, state = quantized.graph, state_of(quantized)
    for node in list(filter(is_dequantize, graph.nodes)):
        source = node.all_input_nodes[0]
        if all(
            stored_value(each) is not None and each not in state for each in node.all_input_nodes
        ):
            args, kwargs = map_arg((node.args, node.kwargs), stored_value)
            name = f"_value_of_{node.name}"
            quantized.register_buffer(name, node.target(*args, **kwargs))
            node.args, node.kwargs, node.op, node.target = (), {}, "get_attr", name
        elif _undoes(node, source):
            node.args, node.kwargs = source.args[:5], {}
            node.target = torch.fake_quantize_per_tensor_affine
            if not source.users:
                graph.erase_node(source)
    quantized.recompile()


def _undoes(dequantize: Node, source: Node) -> bool:
    return (
        is_static_dequantize(dequantize)
        and is_static_quantize(source)
        and dequantize.args[1:5] == source.args[1:5]
    )
