"""Operators such as `sum`, `exp` and `cat` take their input's range, though their values differ."""

import math

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.quantizer import SharedQuantizationSpec

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.editing import add_call, shape_of
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.scales import annotations
from neutron_recipes.scales.ranges import Range, RangeStats

FAULT = Fault(
    "shared_range",
    harm="the result shares the range of an input whose values are of another size, so one of the "
    "two is clipped or rounded away.",
    repair="The result has a range of its own.",
    in_annotations=True,
)

# The converter lets these change the scale. All others need one range for inputs and result.
_RESCALING = ("abs", "exp", "neg")
_JOINING = ("cat", "maximum", "minimum", "pad", "clamp", "hardtanh")
# Sharing may cost two bits.
_TOLERATED_RATIO = 4
_TOLERATED_CLIPPING = 0.02
# QAT averages a range over all that share it, and so clips those that are much larger.
_TOLERATED_GROWTH_IN_QAT = 0.25


def repair(graph: GraphModule, findings: Findings, stats: RangeStats) -> None:
    harmed = []
    # In order, and at once: a repair gives the nodes after it another range.
    for node in list(graph.graph.nodes):
        shares = isinstance(annotations.output_spec(node), SharedQuantizationSpec)
        if shares and calls(node, "sum", *_RESCALING, *_JOINING) and _is_harmed(node, stats):
            harmed.append(node)
            if findings.allow(FAULT):
                _separate(node, stats)
    findings.to_repair(FAULT, harmed)


def _is_harmed(node: Node, stats: RangeStats) -> bool:
    owner = annotations.range_owner(node)
    fixed = annotations.fixed_range(annotations.output_spec(owner))
    if not node.meta["val"].is_floating_point() or _only_selects(node):
        return False
    if calls(node, "cat", "maximum", "minimum") and not fixed and not stats.is_qat:
        # The result needs the range of all inputs in any case.
        return False
    if stats.is_qat:
        # The first to run sets a range that is averaged.
        owner = min(map(annotations.range_owner, node.all_input_nodes))
    result, shared = stats.range_of(node), fixed or stats.range_of(owner)
    if result is None or shared is None:
        return _may_grow(node, is_fixed=fixed is not None)
    if fixed and result.exceeds(fixed, by=_TOLERATED_CLIPPING):
        return True
    if stats.is_qat and result.exceeds(shared, by=_TOLERATED_GROWTH_IN_QAT):
        return True
    spans = [shared.span, result.span] if calls(node, "sum", *_RESCALING) else [shared.span]
    return (shared | result).span > _TOLERATED_RATIO * min(spans) > 0


def _only_selects(node: Node) -> bool:
    """Whether the result holds nothing but zeros and values between those of one input."""
    given = arguments(node)
    if calls(node, "pad"):
        return not given["value"]
    if calls(node, "clamp", "hardtanh"):
        low, high = (bound or 0 for bound in list(given.values())[1:3])
        return bool(low <= 0 <= high)
    return False


def _may_grow(node: Node, *, is_fixed: bool) -> bool:
    """Where there are no samples to ask."""
    if not is_fixed:
        has_constant = any(each.op == "get_attr" for each in node.all_input_nodes)
        return has_constant or calls(node, "sum", *_RESCALING)
    owners = map(annotations.range_owner, node.all_input_nodes)
    ranges = {annotations.fixed_range(annotations.output_spec(each)) for each in owners}
    return len(ranges) > 1 or not calls(node, "cat", "maximum", "minimum")


def _separate(node: Node, stats: RangeStats) -> None:
    is_qat = stats.is_qat
    if calls(node, "sum") and not _terms_cancel(node, stats):
        _as_scaled_mean(node, is_qat)
    elif calls(node, "sum", *_RESCALING):
        (source,) = node.all_input_nodes
        annotations.annotation(node).input_qspec_map = {
            source: annotations.operand_spec(source, is_qat)
        }
        annotations.annotation(node).output_qspec = annotations.observed_spec(is_qat)
    else:
        _widen(node, is_qat)


def _terms_cancel(node: Node, stats: RangeStats) -> bool:
    """Whether their mean would be rounded away in the range of the terms."""
    source = node.all_input_nodes[0]
    result, terms = stats.range_of(node), stats.range_of(source)
    if result is None or terms is None:
        return False
    count = _term_count(node)
    return result.is_lost_in(Range(count * terms.low, count * terms.high))


def _summed_dims(node: Node) -> list[int]:
    return list(arguments(node).get("dim") or range(len(shape_of(node.all_input_nodes[0]))))


def _term_count(node: Node) -> int:
    shape = shape_of(node.all_input_nodes[0])
    return math.prod(shape[dim] for dim in _summed_dims(node))


def _as_scaled_mean(node: Node, is_qat: bool) -> None:
    """A `sum` that changes its scale would move to the CPU, and a mean keeps its input's."""
    source, keeps_dims = node.all_input_nodes[0], arguments(node).get("keepdim", False)
    mean = add_call(node, torch.ops.aten.mean.dim, source, _summed_dims(node), keeps_dims)
    annotations.annotation(mean).input_qspec_map = {source: SharedQuantizationSpec(source)}
    annotations.annotation(mean).output_qspec = SharedQuantizationSpec(source)
    product = annotations.add_scaling(node, mean, _term_count(node), is_qat)
    # The node itself becomes the product, because later annotations refer to it.
    node.target, node.args, node.kwargs = product.target, product.args, {}
    vars(annotations.annotation(node)).update(vars(annotations.annotation(product)))
    node.graph.erase_node(product)


def _widen(node: Node, is_qat: bool) -> None:
    """One range for all inputs and the result. An input with a fixed range is rescaled into it."""
    for source in node.all_input_nodes:
        spec = annotations.output_spec(annotations.range_owner(source))
        if annotations.fixed_range(spec) or len(node.all_input_nodes) == 1:
            annotations.replace_input(
                node, source, annotations.add_scaling(node, source, 1, is_qat)
            )
    first = next(each for each in node.all_input_nodes if annotations.output_spec(each))
    shared = SharedQuantizationSpec(first)
    annotations.annotation(node).input_qspec_map = dict.fromkeys(node.all_input_nodes, shared)
    annotations.annotation(node).output_qspec = shared
    if is_qat:
        for source in filter(annotations.output_spec, node.all_input_nodes):
            owner = annotations.annotation(annotations.range_owner(source))
            owner.output_qspec = annotations.extremes_spec(is_qat)
