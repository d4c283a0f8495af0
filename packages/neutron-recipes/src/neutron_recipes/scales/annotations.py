"""Reads and writes the ranges that a quantizer has asked for."""

import dataclasses
from typing import Any

import torch
from executorch.backends.nxp.quantizer.neutron_quantizer import act_qspec
from torch import nn
from torch.fx import Node
from torchao.quantization.pt2e import FakeQuantize, MinMaxObserver
from torchao.quantization.pt2e.quantizer import (
    FixedQParamsQuantizationSpec,
    QuantizationAnnotation,
    QuantizationSpec,
    SharedQuantizationSpec,
)
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from neutron_recipes.graph.editing import add_call, add_constant
from neutron_recipes.scales.ranges import Range
from neutron_recipes.upstream.private_names import new_annotation


def output_spec(node: Node) -> Any:
    return getattr(node.meta.get(Q_ANNOTATION_KEY), "output_qspec", None)


def input_specs(node: Node) -> dict[Node, Any]:
    return dict(getattr(node.meta.get(Q_ANNOTATION_KEY), "input_qspec_map", {}))


def is_annotated(node: Node) -> bool:
    return Q_ANNOTATION_KEY in node.meta


def annotation(node: Node) -> QuantizationAnnotation:
    return node.meta.setdefault(Q_ANNOTATION_KEY, new_annotation())


def range_owner(node: Node) -> Node:
    """The node whose range `node`'s result shares, or itself."""
    while isinstance(spec := output_spec(node), SharedQuantizationSpec):
        if not isinstance(spec.edge_or_node, Node):
            break
        node = spec.edge_or_node
    return node


def fixed_range(spec: object) -> Range | None:
    if not isinstance(spec, FixedQParamsQuantizationSpec):
        return None
    steps = (spec.quant_min, spec.quant_max)
    return Range(*((step - spec.zero_point) * spec.scale for step in steps))


def fixed_spec(values: Range) -> FixedQParamsQuantizationSpec:
    low, high = torch.iinfo(torch.int8).min, torch.iinfo(torch.int8).max
    scale = values.span / (high - low)
    zero_point = low - round(values.low / scale)
    return FixedQParamsQuantizationSpec(
        torch.int8, scale, zero_point, low, high, torch.per_tensor_affine
    )


def observed_spec(is_qat: bool) -> Any:
    """What Neutron's quantizer gives an ordinary activation."""
    return act_qspec(is_qat)


def extremes_spec(is_qat: bool) -> Any:
    """A range that holds every value that it has seen: it neither averages nor drops outliers."""
    observer = FakeQuantize.with_args(observer=MinMaxObserver) if is_qat else MinMaxObserver
    return dataclasses.replace(act_qspec(is_qat), observer_or_fake_quant_ctr=observer)


def operand_spec(operand: Node, is_qat: bool) -> Any:
    """Takes an operand in the range that it has already, so that its scale does not change."""
    if output_spec(operand) is not None:
        return SharedQuantizationSpec(operand)
    return extremes_spec(is_qat) if operand.op == "get_attr" else observed_spec(is_qat)


def is_fused(activation: Node) -> bool:
    """Whether the layer before it has no range but the activation's."""
    return (
        output_spec(activation) is not None
        and not input_specs(activation)
        and output_spec(activation.all_input_nodes[0]) is None
    )


def unfuse(activation: Node, is_qat: bool) -> None:
    (layer,) = activation.all_input_nodes
    annotation(layer).output_qspec = observed_spec(is_qat)
    annotation(activation).input_qspec_map = {layer: operand_spec(layer, is_qat)}


def share_with_users(owner: Node) -> None:
    """Let users take a fixed range as it is. A change of scale would split the NPU's work."""
    for node in owner.graph.nodes:
        for source, spec in input_specs(node).items():
            is_plain = type(spec) is QuantizationSpec and spec.qscheme == torch.per_tensor_affine
            if is_plain and range_owner(source) is owner:
                annotation(node).input_qspec_map[source] = SharedQuantizationSpec(source)


def add_scaling(before: Node, source: Node, factor: float, is_qat: bool) -> Node:
    """`source * factor` in a range of its own. Unlike a bare change of scale, the NPU runs it."""
    value = nn.Parameter(torch.tensor(float(factor)), requires_grad=False)
    constant = add_constant(before, "_factor", value)
    product = add_call(before, torch.ops.aten.mul.Tensor, source, constant)
    operands = {each: operand_spec(each, is_qat) for each in (source, constant)}
    annotation(product).input_qspec_map = operands
    annotation(product).output_qspec = observed_spec(is_qat)
    return product


def replace_input(user: Node, old: Node, new: Node) -> None:
    user.replace_input_with(old, new)
    if is_annotated(user):
        # In the same order: QAT's passes go by position.
        specs = input_specs(user).items()
        annotation(user).input_qspec_map = {
            new if source is old else source: _retargeted(spec, old, new) for source, spec in specs
        }
        annotation(user).output_qspec = _retargeted(output_spec(user), old, new)


def _retargeted(spec: Any, old: Node, new: Node) -> Any:
    if isinstance(spec, SharedQuantizationSpec) and spec.edge_or_node is old:
        return SharedQuantizationSpec(new)
    return spec


def observer_of(node: Node) -> Any:
    """The observer that a node of a prepared graph calls, also inside a fake quantizer."""
    assert node.graph.owning_module is not None
    module = node.graph.owning_module.get_submodule(str(node.target))
    return getattr(module, "activation_post_process", module)
