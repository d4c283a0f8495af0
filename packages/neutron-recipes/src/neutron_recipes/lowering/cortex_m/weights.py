"""The constants of a convolution or a linear layer, as CMSIS-NN takes them."""

from typing import NamedTuple

import torch
from torch.fx import Node

from neutron_recipes.graph.operators import arguments, calls, is_dequantize
from neutron_recipes.lowering.cortex_m.builder import Builder
from neutron_recipes.lowering.cortex_m.quantized import (
    INT8_MAX,
    INT8_MIN,
    IneligibleError,
    QParams,
    requantization,
    without_copies,
)


class Weights(NamedTuple):
    """`steps` has the output channels first, and all other fields have one entry for each."""

    steps: torch.Tensor
    bias: torch.Tensor
    multipliers: list[int]
    shifts: list[int]


def weights_of(
    build: Builder, weight: Node, bias: Node | None, source: QParams, result: QParams, *, axis: int
) -> Weights:
    """`axis` is the one of `weight` that counts the output channels."""
    steps, scales = (each.transpose(0, axis) for each in _steps_and_scales(build, weight))
    scales = scales.flatten(1).double()
    if not (scales == scales[:, :1]).all():
        raise IneligibleError("Its weights' scales do not go by output channel.")
    scales = source.scale * scales[:, 0]
    values = torch.zeros(()) if bias is None else build.constant_value(bias)
    if values is None or values.numel() not in (1, len(steps)) or values.shape[:-1].numel() > 1:
        raise IneligibleError("Its bias is not one constant for each channel.")
    offsets = (values.flatten() / scales).round()
    largest = offsets.abs() + (INT8_MAX - INT8_MIN) * steps.flatten(1).double().abs().sum(1)
    pairs = map(requantization, (scales / result.scale).tolist(), largest.tolist())
    multipliers, shifts = map(list, zip(*pairs, strict=True))
    return Weights(steps, offsets.int(), multipliers, shifts)


def _steps_and_scales(build: Builder, weight: Node) -> tuple[torch.Tensor, torch.Tensor]:
    """Both in the weight's shape."""
    weight = without_copies(weight)
    given = arguments(weight)
    if calls(weight, "permute_copy"):
        steps, scales = _steps_and_scales(build, given["self"])
        return steps.permute(given["dims"]), scales.permute(given["dims"])
    if build.constant_value(weight) is None:
        raise IneligibleError("Its weights are not constant.")
    if not is_dequantize(weight):
        raise IneligibleError("Its weights are not quantized.")
    steps, scales, zero_points = (
        build.constant_value(each) if isinstance(each, Node) else torch.tensor(each or 0)
        for each in weight.args[:3]
    )
    if steps.dtype != torch.int8 or zero_points.any():
        raise IneligibleError("Its weights are not symmetric int8.")
    shape = [1] * steps.dim()
    shape[given.get("axis", 0)] = -1
    return steps, scales.reshape(shape).expand(steps.shape)
