"""Measures what each rounding does to the outputs, and orders the layers that would spare it.

Each is measured alone in the float model. Left out one at a time from the int8 model, two harmful
ones would hide each other.
"""

import collections
from collections.abc import Callable, Iterator
from typing import Any

from torch.fx import GraphModule, Node

from neutron_recipes.graph.editing import clone_graph, store, stored_value
from neutron_recipes.graph.provenance import traced_name
from neutron_recipes.pipeline.tune_running import outputs_of
from neutron_recipes.pipeline.tune_trials import Judge, Quantized, Subject
from neutron_recipes.quantization.bias_correction import rounding
from neutron_recipes.quantization.layer_names import LayerNames
from neutron_recipes.scales.annotations import observer_of

_SAMPLES = 16

# The layers that have to be float to spare a rounding, and its noise relative to the signal.
Noise = dict[tuple[str, ...], float]


def measure(
    subject: Subject, quantized: Quantized, judge: Judge, is_late: Callable[[], bool]
) -> Noise:
    names = LayerNames(subject.captured)
    calls = (node for node in subject.captured.graph.nodes if node.op == "call_function")
    layer_of = {traced_name(node): names.name_of(node) for node in calls}
    order = list(dict.fromkeys(layer_of.values()))
    callers: dict[Any, list[Node]] = collections.defaultdict(list)
    for node in quantized.calibrated.graph.find_nodes(op="call_module"):
        callers[observer_of(node)].append(node)
    places: dict[tuple[str, ...], list[Node]] = collections.defaultdict(list)
    for nodes in callers.values():
        touching = (each for node in nodes for each in (*node.all_input_nodes, *node.users))
        layers = {
            layer_of.get(traced_name(each)) for each in touching if each.op == "call_function"
        }
        places[tuple(each for each in order if each in layers)] += nodes
    noise = {}
    for place, nodes in places.items():
        if place and not is_late():
            outputs = outputs_of(_rounding_only(quantized, nodes), judge.samples[:_SAMPLES])
            noise[place] = 10 ** (-judge.sqnr_db(outputs) / 10)
    return noise


def growing_sets(noise: Noise) -> Iterator[tuple[str, ...]]:
    """Ever more layers, each time those that spare the most noise for their number."""
    kept: dict[str, None] = {}

    def gain(place: tuple[str, ...]) -> float:
        after = kept.keys() | place
        return sum(noise[each] for each in left if after >= set(each)) / (len(after) - len(kept))

    while left := [place for place in noise if not kept.keys() >= set(place)]:
        kept.update(dict.fromkeys(max(left, key=gain)))
        yield tuple(kept)


def _rounding_only(quantized: Quantized, active: list[Node]) -> GraphModule:
    graph, names = clone_graph(quantized.calibrated), {node.name for node in active}
    constants = quantized.prepared.graph.find_nodes(op="get_attr")
    uncorrected = {node.target: stored_value(node) for node in constants}
    for node in graph.graph.find_nodes(op="call_module"):
        if node.name in names:
            node.op, node.target = "call_function", rounding(observer_of(node))
        else:
            source = node.all_input_nodes[0]
            # A corrected bias is right only together with the rounded weights.
            if source.op == "get_attr" and (value := uncorrected.get(source.target)) is not None:
                store(source, value)
            node.replace_all_uses_with(source)
            graph.graph.erase_node(node)
    graph.recompile()
    return graph
