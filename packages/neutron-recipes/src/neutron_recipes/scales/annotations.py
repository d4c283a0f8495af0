"""Reads and writes the ranges that a quantizer has asked for."""

import dataclasses
from typing import Any

import torch
from executorch.backends.nxp.quantizer.neutron_quantizer import act_qspec
from torch.fx import Node
from torchao.quantization.pt2e import FakeQuantize, MinMaxObserver
from torchao.quantization.pt2e.quantizer import (
    FixedQParamsQuantizationSpec,
    QuantizationAnnotation,
    QuantizationSpec,
    SharedQuantizationSpec,
)
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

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


def is_plain(spec: Any) -> bool:
    """Whether `spec` leaves scale and zero point to an observer."""
    return type(spec) is QuantizationSpec and spec.qscheme == torch.per_tensor_affine


def fixed_range(spec: object) -> Range | None:
    return range_of(spec) if isinstance(spec, FixedQParamsQuantizationSpec) else None


def range_of(fixed: Any) -> Range:
    """Of a spec or an observer whose scale and zero point are set."""
    steps = (fixed.quant_min, fixed.quant_max)
    return Range(*(float((step - fixed.zero_point) * fixed.scale) for step in steps))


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
