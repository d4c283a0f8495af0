"""Runs many graphs on one set of samples, quickly and without leaving a trace."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.graph import CodeGen
from torch.fx.node import map_arg

from neutron_recipes.data.samples import Sample
from neutron_recipes.graph.aliases import state_kept, state_of
from neutron_recipes.graph.editing import clone_graph, stored_value
from neutron_recipes.graph.operators import is_dequantize, is_static_dequantize, is_static_quantize

# One tensor for each output, stacked over the samples.
Outputs = list[torch.Tensor]

# What a graph raises whose rounded values are out of range, as an index may be.
RUN_ERRORS = (IndexError, RuntimeError)

# Of the largest activation, when samples run together.
_VALUES_AT_ONCE = 2**20


class Runner:
    """State is carried from one sample to the next, as on the board."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self._runs_together = True

    def outputs(self, graph: GraphModule, call: Callable[..., Any] | None = None) -> Outputs:
        """Of a graph from `runnable_copy`. `call` takes its place, to return more."""

        def tensors(*inputs: torch.Tensor) -> Outputs:
            results = (call or graph)(*(each.clone() for each in inputs))
            return [each.clone() for each in results if isinstance(each, torch.Tensor)]

        with torch.no_grad(), torch.random.fork_rng(devices=[]), state_kept(graph):
            if self._runs_together and not state_of(graph):
                # vmap refuses some operators, such as random ones.
                with contextlib.suppress(*RUN_ERRORS, ValueError):
                    return self._together(tensors, graph)
                self._runs_together = False
            columns = zip(*(tensors(*sample) for sample in self.samples), strict=True)
            return list(map(stacked, columns))

    def _together(self, function: Callable[..., Outputs], graph: GraphModule) -> Outputs:
        at_once = max(_VALUES_AT_ONCE // max(activation_sizes(graph), default=1), 1)
        inputs = (torch.stack(column) for column in zip(*self.samples, strict=True))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            return list(torch.vmap(function, chunk_size=at_once)(*inputs))


def stacked(column: Sequence[torch.Tensor]) -> torch.Tensor:
    """An output whose shape depends on the data is left empty, and so is not judged."""
    if len({each.shape for each in column}) > 1:
        return column[0].new_empty(len(column), 0)
    return torch.stack(list(column))


def activation_sizes(graph: GraphModule) -> Iterator[int]:
    for node in graph.graph.nodes:
        if node.op != "get_attr" and isinstance(value := node.meta.get("val"), torch.Tensor):
            yield max(value.numel() if isinstance(value.numel(), int) else 1, 1)


def runnable_copy(graph: GraphModule, *, with_scores: bool = False) -> GraphModule:
    """A copy with flat inputs and outputs.

    `with_scores` adds the floats that each index or mask is taken from. They show a loss sooner
    than the decisions do.
    """
    copy = clone_graph(graph)
    copy.graph.set_codegen(CodeGen())
    output = copy.graph.output_node()
    results = result_nodes(copy)
    scores = [_scores_behind(each) for each in results if with_scores and not _is_float(each)]
    output.args = ((*results, *filter(None, scores)),)
    _streamline(copy)
    return copy


def result_nodes(graph: GraphModule) -> list[Node]:
    results: list[Node] = []
    map_arg(graph.graph.output_node().args, results.append)
    return results


def output_names(graph: GraphModule) -> list[str]:
    """For the outputs of `runnable_copy`, with the scores."""
    names = {f"output {index}": node for index, node in enumerate(result_nodes(graph))}
    scored = (name for name, node in names.items() if not _is_float(node) and _scores_behind(node))
    return [*names, *(f"the scores behind {name}" for name in scored)]


def _is_float(node: Node) -> bool:
    if is_dequantize(node) or node.op == "call_module":
        return True
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _scores_behind(node: Node) -> Node | None:
    while not _is_float(node):
        sources = [each for each in node.all_input_nodes if each.op != "get_attr"]
        if not sources:
            return None
        node = sources[0]
    return node


def _streamline(quantized: GraphModule) -> None:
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
            node.args, node.kwargs, node.target = source.args[:5], {}, rounded
            if not source.users:
                graph.erase_node(source)
    quantized.recompile()


def rounded(
    values: torch.Tensor, scale: float, zero_point: int, low: int, high: int
) -> torch.Tensor:
    steps = (values * (1 / scale)).round_().clamp_min_(low - zero_point)
    return steps.clamp_max_(high - zero_point).mul_(scale)


def _undoes(dequantize: Node, source: Node) -> bool:
    return (
        is_static_dequantize(dequantize)
        and is_static_quantize(source)
        and dequantize.args[1:5] == source.args[1:5]
    )
