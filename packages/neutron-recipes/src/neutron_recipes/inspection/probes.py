"""Pairs the layers of a lowered method with the nodes of the float model's graph."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, Node

from neutron_recipes.inspection.dataflow import Dataflow, Step
from neutron_recipes.inspection.metrics import ErrorMeter
from neutron_recipes.inspection.provenance import traced_name
from neutron_recipes.lowering.cpu_reasons import is_quantize, operator_name

# The quantizer gives the operator before one of these the activation's range, so that operator's
# result is clipped already, and has no counterpart in the float model.
_FUSED_ACTIVATIONS = ("aten.relu.default", "aten.hardtanh.default")


@dataclass
class Probe:
    """One layer, and the float nodes that could have its value. The closest one counts."""

    steps: list[Step]
    candidates: list[Node]
    # False where one of ExecuTorch's passes has dropped the origin, as for Conv1d.
    knows_origin: bool = True
    meters: dict[Node, ErrorMeter] = field(default_factory=dict)

    @property
    def node(self) -> Node:
        """The node that has the layer's result as the next layer gets it."""
        last = self.steps[-1]
        roundings = (user.node for user in last.users if rounds_per_tensor(user.node))
        is_single = isinstance(last.node.meta.get("val"), torch.Tensor) or len(last.node.users) == 1
        return next(roundings, last.node) if is_single else last.node

    @property
    def counterpart(self) -> Node:
        return max(self.meters, key=lambda node: self.meters[node].sqnr_db)


def rounds_per_tensor(node: Node) -> bool:
    return is_quantize(node) and isinstance(node.args[1], float)


def place_probes(flow: Dataflow, float_graph: Graph) -> Iterator[Probe]:
    for step, node in zip(flow.inputs, float_graph.find_nodes(op="placeholder"), strict=True):
        yield Probe([step], [node])
    steps = [step for step in flow.steps if not step.is_conversion and not step.is_constant]
    # Of the nodes that one call in the model became, the last has its result.
    lowered = {traced_name(step.node): step for step in steps}
    traced = {traced_name(node): node for node in float_graph.nodes if node.op == "call_function"}
    vanished = [node for name, node in traced.items() if name not in lowered]
    for step in steps:
        if _is_fused(step):
            continue
        name = traced_name(step.node)
        layer = [*filter(_is_fused, step.producers()), step]
        if name is None or name not in traced:
            if operator_name(step.node) != "aten.view_copy.default":
                yield Probe(layer, vanished, knows_origin=False)
        elif lowered[name] is step:
            yield Probe(layer, list(_with_absorbed(traced[name], vanished)))


def _with_absorbed(node: Node, vanished: list[Node]) -> Iterator[Node]:
    """Quantization folds BatchNorm into the node before it, and moves activations past a `cat`."""
    yield node
    if len(node.users) == 1:
        (user,) = node.users
        if user in vanished or node.target is torch.ops.aten.cat.default:
            yield from _with_absorbed(user, vanished)


def _is_fused(step: Step) -> bool:
    consumers = [operator_name(each.node) for each in step.consumers()]
    return (
        step.node.op == "call_function"
        and len(consumers) == 1
        and consumers[0] in _FUSED_ACTIVATIONS
    )
