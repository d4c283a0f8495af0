"""Both operands of `mul` get one fixed range, whatever their values are."""

import functools

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import FixedQParamsObserver

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.editing import stored_value
from neutron_recipes.graph.operators import calls
from neutron_recipes.graph.provenance import layer_name
from neutron_recipes.scales import annotations
from neutron_recipes.scales.ranges import Range, RangeStats

FAULT = Fault(
    "mul_range",
    harm="the operands are held to ±0.5 in steps of 1/256, which clips large values and rounds "
    "small ones away.",
    repair="Each operand keeps the range of its values.",
    in_annotations=True,
)

_STEPS = 255
_TOLERATED_CLIPPING = 2 / _STEPS
_LEAST_USED_SHARE = 1 / 4
_TOLERATED_ROUNDING = 0.005


def repair(graph: GraphModule, findings: Findings, stats: RangeStats) -> None:
    harmed = [
        node
        for node in graph.graph.nodes
        if calls(node, "mul")
        and node.meta["val"].is_floating_point()
        and any(
            (fixed := annotations.fixed_range(spec)) and not _fits(operand, fixed, stats)
            for operand, spec in annotations.input_specs(node).items()
        )
    ]
    for node in findings.to_repair(FAULT, harmed):
        annotations.annotation(node).input_qspec_map = {
            operand: annotations.operand_spec(operand, stats.is_qat)
            for operand in node.all_input_nodes
        }


def watch(prepared: GraphModule, findings: Findings) -> None:
    """Report the clipping of samples that came too late for the range statistics."""
    for node in prepared.graph.find_nodes(op="call_module"):
        observer = annotations.observer_of(node)
        users = [user for user in node.users if _fixes_its_operands(user)]
        if isinstance(observer, FixedQParamsObserver) and users:
            steps = (observer.quant_min, observer.quant_max)
            fixed = Range(*(float((each - observer.zero_point) * observer.scale) for each in steps))
            hook = functools.partial(_warn_if_clipped, findings, users[0], fixed)
            prepared.get_submodule(node.target).register_forward_pre_hook(hook)


def _fixes_its_operands(node: Node) -> bool:
    specs = annotations.input_specs(node).values()
    return calls(node, "mul") and any(map(annotations.fixed_range, specs))


def _warn_if_clipped(
    findings: Findings, mul: Node, fixed: Range, _: object, inputs: tuple[torch.Tensor]
) -> None:
    seen = Range(*map(float, inputs[0].detach().aminmax()))
    if seen.exceeds(fixed, by=_TOLERATED_CLIPPING) and not findings.has_left(FAULT.kind):
        findings.warn(
            FAULT.kind,
            f"A late sample gives {layer_name(mul)} an operand beyond ±0.5, which is clipped. "
            "Shuffle the calibration data: its first samples decide repairs.",
            mul,
        )


def _fits(operand: Node, fixed: Range, stats: RangeStats) -> bool:
    values = stats.range_of(operand)
    if values is None or values.exceeds(fixed, by=_TOLERATED_CLIPPING):
        return False
    if (constant := stored_value(operand)) is not None:
        step = fixed.span / _STEPS
        error = (constant / step).round() * step - constant
        if error.norm() <= _TOLERATED_ROUNDING * constant.norm():
            return True
    return values.span >= _LEAST_USED_SHARE * fixed.span
