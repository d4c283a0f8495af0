"""Makes the model and its input specs from the arguments."""

import logging
from argparse import Namespace
from pathlib import Path

import torch
from torch import nn
from torch.export import ExportedProgram

from neutron_export.user_code import blaming, load_object
from neutron_export.values import Reference
from neutron_export.weights import load_weights
from neutron_recipes import InputSpecError, ModelError, ModelInputSpec
from neutron_recipes.graph.io import user_inputs
from neutron_recipes.inputs.models import load_program
from neutron_recipes.programs.method import is_channels_last

logger = logging.getLogger(__name__)


def load_model(arguments: Namespace) -> tuple[nn.Module | ExportedProgram, list[ModelInputSpec]]:
    specs = [
        ModelInputSpec(
            shape, getattr(torch, dtype), _layout(arguments.channels_last and len(shape) == 4)
        )
        for shape, dtype in arguments.input_shape or ()
    ]
    if isinstance(arguments.model, Path):
        return _program_and_specs(arguments.model, specs)
    model = _build(arguments.model, has_weights=arguments.weights is not None)
    if arguments.weights:
        load_weights(model, arguments.weights, arguments.weights_key)
    if arguments.channels_last:
        model.to(memory_format=torch.channels_last)
    return model, specs


def _build(reference: Reference, *, has_weights: bool) -> nn.Module:
    model = found = load_object(reference)
    if callable(found) and not isinstance(found, nn.Module):
        with blaming(f"Calling {reference} without arguments"):
            model = found()
    if not isinstance(model, nn.Module):
        raise ModelError(
            f"{reference} gives a {type(model).__name__}. It must be an nn.Module, or a class or "
            "function that makes one."
        )
    if isinstance(found, type) and not has_weights and any(True for _ in model.parameters()):
        logger.warning("Without --weights, %s has the weights that it is built with.", reference)
    return model


def _program_and_specs(
    path: Path, given: list[ModelInputSpec]
) -> tuple[ExportedProgram, list[ModelInputSpec]]:
    program = load_program(str(path))
    traced = [node.meta["val"] for node in user_inputs(program)]
    if not all(isinstance(value, torch.Tensor) for value in traced):
        raise ModelError(f"{path} has an input that is not a tensor, which is not supported.")
    if given:
        for spec, value in zip(given, traced, strict=False):
            spec.dim_order = _layout(len(spec.shape) == 4 and is_channels_last(value))
        return program, given
    if not all(isinstance(size, int) for value in traced for size in value.shape):
        raise InputSpecError(f"{path} has dynamic shapes. Choose the sizes with --input-shape.")
    return program, [
        ModelInputSpec(tuple(value.shape), value.dtype, _layout(is_channels_last(value)))
        for value in traced
    ]


def _layout(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format
