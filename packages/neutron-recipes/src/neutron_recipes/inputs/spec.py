"""Descriptions of a model's inputs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

from neutron_recipes.errors import ConfigTypeError, InputSpecError

# 1 GiB of float32: far past any Neutron chip, and so a slip of the keyboard.
MAX_INPUT_VALUES = 2**28


@dataclass
class ModelInputSpec:
    """One input tensor. `shape` is in PyTorch's order (NCHW) whatever `dim_order` is."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    dim_order: torch.memory_format = torch.contiguous_format


InputSpecs = tuple[ModelInputSpec, ...]
InputSpecLike = ModelInputSpec | Sequence[int] | Iterable[ModelInputSpec | Sequence[int]]


def to_model_input_spec(input_spec: InputSpecLike) -> InputSpecs:
    """Return one `ModelInputSpec` for each input, from a shape, a spec, or several of either."""
    items: list[Any] = _items(input_spec) if not _is_spec(input_spec) else [input_spec]
    if not items:
        raise InputSpecError("input_spec is empty. Give a shape such as (1, 3, 32, 32).")
    if all(isinstance(item, Integral) for item in items):
        items = [items]
    return tuple(_validated(item, input_spec) for item in items)


def get_example_input(input_spec: InputSpecLike) -> tuple[torch.Tensor, ...]:
    """Return tensors of ones with the shapes, types and layouts of the spec."""
    return tuple(
        torch.ones(spec.shape, dtype=spec.dtype).to(memory_format=spec.dim_order)
        for spec in to_model_input_spec(input_spec)
    )


def check_inputs_match(specs: InputSpecs, inputs: Sequence[Any], source: str) -> None:
    """Refuse real or traced inputs that are not what `specs` describes."""
    if len(inputs) != len(specs) or not all(map(_matches, specs, inputs)):
        found = ", ".join(_describe_value(value) for value in inputs)
        raise InputSpecError(f"input_spec is {describe(specs)}, but {source} are [{found}].")


def describe(specs: InputSpecs) -> str:
    return f"[{', '.join(map(_describe_spec, specs))}]"


def _is_spec(value: object) -> bool:
    # By attributes, so that ExecuTorch's class counts. A tensor has all three, too.
    has_fields = all(hasattr(value, name) for name in ("shape", "dtype", "dim_order"))
    return has_fields and not isinstance(value, torch.Tensor)


def _items(value: Any) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, (str, bytes, torch.Tensor)):
        return list(value)
    raise _unsupported(value)


def _unsupported(value: object) -> ConfigTypeError:
    shown = "a tensor (use its .shape)" if isinstance(value, torch.Tensor) else repr(value)
    return ConfigTypeError(
        "input_spec must be a shape of ints such as (1, 3, 32, 32), a ModelInputSpec, or a list of "
        f"these with one for each input; got {shown}."
    )


def _validated(item: Any, whole: object) -> ModelInputSpec:
    spec = item if _is_spec(item) else ModelInputSpec(item)
    if isinstance(spec.shape, Integral):
        raise _unsupported(whole)
    sizes = _items(spec.shape)
    if not all(isinstance(size, Integral) and not isinstance(size, bool) for size in sizes):
        raise _unsupported(spec.shape)
    shape = tuple(map(int, sizes))
    if any(size < 1 for size in shape):
        raise InputSpecError(f"input_spec has the shape {shape}; every size must be at least 1.")
    if math.prod(shape) > MAX_INPUT_VALUES:
        raise InputSpecError(
            f"input_spec has the shape {shape}, which is {math.prod(shape):,} values; the limit is "
            f"{MAX_INPUT_VALUES:,}."
        )
    if not isinstance(spec.dtype, torch.dtype):
        raise ConfigTypeError(f"The dtype in input_spec must be a torch.dtype, not {spec.dtype!r}.")
    if spec.dim_order not in (torch.contiguous_format, torch.channels_last):
        raise InputSpecError(
            f"Unsupported dim_order {spec.dim_order!r} in input_spec. Use torch.contiguous_format "
            "or torch.channels_last."
        )
    if spec.dim_order == torch.channels_last and len(shape) != 4:
        raise InputSpecError(f"channels_last needs 4 dimensions, but input_spec has {shape}.")
    return ModelInputSpec(shape, spec.dtype, spec.dim_order)


def _matches(spec: ModelInputSpec, value: object) -> bool:
    if not isinstance(value, torch.Tensor) or value.dim() != len(spec.shape):
        return False
    # A traced size that is not an int is dynamic, and fits any spec.
    sizes_fit = all(
        size == wanted or not isinstance(size, int)
        for size, wanted in zip(value.shape, spec.shape, strict=True)
    )
    return sizes_fit and value.dtype == spec.dtype and _has_layout(value, spec.dim_order)


def _has_layout(tensor: torch.Tensor, dim_order: torch.memory_format) -> bool:
    # `empty_like` closes the gaps of a sliced tensor and keeps the order of its dimensions.
    return torch.empty_like(tensor).is_contiguous(memory_format=dim_order)


def _describe_spec(spec: ModelInputSpec) -> str:
    layout = " channels_last" if spec.dim_order == torch.channels_last else ""
    return f"{spec.shape} {str(spec.dtype).removeprefix('torch.')}{layout}"


def _describe_value(value: object) -> str:
    if not isinstance(value, torch.Tensor):
        return type(value).__name__
    text = _describe_spec(ModelInputSpec(tuple(value.shape), value.dtype))
    if _has_layout(value, torch.contiguous_format):
        return text
    is_channels_last = value.dim() == 4 and _has_layout(value, torch.channels_last)
    return text + (" channels_last" if is_channels_last else f" with strides {value.stride()}")
