"""Observers take no step below 2**-12, so small values all round to zero."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import FakeQuantizeBase

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.operators import calls
from neutron_recipes.scales.annotations import observer_of

FAULT = Fault(
    "tiny_range",
    harm="the values are so small that they get only a few of int8's steps, or none.",
    repair="The steps are as fine as the values need.",
    in_annotations=True,
)

# Two bits may be lost, so that ordinary models keep their bytes.
_LEAST_STEPS = 64
_FINEST_STEP = 2.0**-40
# TFLite's add and softmax cannot scale by more than these.
_LARGEST_GAIN_OF_ADD = 2**10
_FINEST_STEP_FOR_SOFTMAX = 2.0**-24


class TinyRanges:
    def __init__(self, prepared: GraphModule, findings: Findings) -> None:
        self._findings = findings
        modules = (
            prepared.get_submodule(str(each[0].target)) for each in _groups(prepared).values()
        )
        for module in modules:
            if isinstance(module, FakeQuantizeBase) and findings.allow(FAULT):
                module.register_forward_hook(_round_finely)

    def repair(self, prepared: GraphModule) -> None:
        collapsed = {
            nodes[0].all_input_nodes[0]: (observer, nodes)
            for observer, nodes in _groups(prepared).items()
            if _is_collapsed(observer) and any(map(_matters, nodes))
        }
        for source in self._findings.to_repair(FAULT, collapsed):
            observer, nodes = collapsed[source]
            observer.eps.fill_(max(map(_finest_step, nodes)))


def _groups(prepared: GraphModule) -> dict[Any, list[Node]]:
    """The per-tensor observers that learn a range, and the nodes that call each."""
    groups: dict[Any, list[Node]] = {}
    for node in prepared.graph.find_nodes(op="call_module"):
        observer = observer_of(node)
        if hasattr(observer, "eps") and observer.qscheme == torch.per_tensor_affine:
            groups.setdefault(observer, []).append(node)
    return groups


def _span(observer: Any) -> float:
    return max(float(observer.max_val), 0) - min(float(observer.min_val), 0)


def _is_collapsed(observer: Any) -> bool:
    return 0 < _span(observer) < _LEAST_STEPS * float(observer.eps)


def _matters(node: Node) -> bool:
    """A small term of a sum needs no finer steps than the sum has."""
    sums = [user for user in node.users if calls(user, "add", "sub")]
    results = [each for user in sums for each in user.users if each.op == "call_module"]
    return len(results) < len(node.users) or any(
        _is_collapsed(observer_of(each)) for each in results if hasattr(observer_of(each), "eps")
    )


def _finest_step(node: Node) -> float:
    steps = [_FINEST_STEP]
    if any(calls(user, "softmax") for user in node.users):
        steps.append(_FINEST_STEP_FOR_SOFTMAX)
    source = node.all_input_nodes[0]
    if calls(source, "add", "sub"):
        terms = (observer_of(each) for each in source.all_input_nodes if each.op == "call_module")
        steps += [float(each.calculate_qparams()[0]) / _LARGEST_GAIN_OF_ADD for each in terms]
    return max(steps)


def _round_finely(module: Any, inputs: tuple[torch.Tensor], rounded: torch.Tensor) -> torch.Tensor:
    """In QAT the next layer learns its range from this result, so it cannot wait for `repair`."""
    observer = module.activation_post_process
    if not module.fake_quant_enabled or not _is_collapsed(observer):
        return rounded
    low, high = observer.quant_min, observer.quant_max
    step = max(_span(observer) / (high - low), _FINEST_STEP)
    zero_point = low - round(min(float(observer.min_val), 0) / step)
    return torch.fake_quantize_per_tensor_affine(inputs[0], step, min(zero_point, high), low, high)
