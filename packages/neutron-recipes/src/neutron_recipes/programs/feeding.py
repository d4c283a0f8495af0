"""Between a float model's samples and the inputs that its program takes."""

from collections.abc import Sequence
from typing import Any

import torch

from neutron_recipes.inputs.spec import InputSpecs, ModelInputSpec
from neutron_recipes.programs.method import TensorInfo


def float_specs(inputs: Sequence[TensorInfo]) -> InputSpecs:
    """What the float model takes, given what the program does."""
    return tuple(
        ModelInputSpec(
            info.shape,
            getattr(torch, info.dtype) if info.scale is None else torch.float32,
            torch.channels_last if info.layout == "channels_last" else torch.contiguous_format,
        )
        for info in inputs
    )


def as_fed(sample: Sequence[torch.Tensor], inputs: Sequence[TensorInfo]) -> list[torch.Tensor]:
    """Quantize for a program with int8 inputs, as its caller has to."""
    return [
        tensor if info.scale is None else _quantize(tensor, info)
        for tensor, info in zip(sample, inputs, strict=True)
    ]


def _quantize(tensor: torch.Tensor, info: TensorInfo) -> torch.Tensor:
    dtype = getattr(torch, info.dtype)
    limits = torch.iinfo(dtype)
    quantized: torch.Tensor = torch.ops.quantized_decomposed.quantize_per_tensor(
        tensor, info.scale, info.zero_point, limits.min, limits.max, dtype
    )
    return quantized


def as_read(results: Sequence[torch.Tensor], outputs: Sequence[TensorInfo]) -> list[torch.Tensor]:
    """Dequantize a program's int8 outputs, as its caller has to."""
    return [
        tensor if info.scale is None else dequantize(tensor, info.scale, info.zero_point)
        for tensor, info in zip(results, outputs, strict=True)
    ]


def dequantize(tensor: torch.Tensor, scale: Any, zero_point: Any) -> torch.Tensor:
    values: torch.Tensor = (tensor.float() - zero_point) * scale
    return values
