"""Makes each method's model and input specs from the arguments."""

import copy
import inspect
import logging
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.export import ExportedProgram

from neutron_export.flags import by_method
from neutron_export.user_code import blaming, load_object
from neutron_export.values import Reference
from neutron_export.weights import load_weights
from neutron_recipes import InputSpecError, ModelError, ModelInputSpec
from neutron_recipes.graph.io import user_inputs
from neutron_recipes.inputs.models import load_program
from neutron_recipes.programs.method import is_channels_last

logger = logging.getLogger(__name__)

Built = nn.Module | Mapping[str, nn.Module]


class LoadedMethod(NamedTuple):
    """`arguments` are the command's, with this method's own laid over them."""

    name: str
    arguments: Namespace
    model: nn.Module | ExportedProgram
    specs: list[ModelInputSpec]


class _MethodCall(nn.Module):
    """A model whose `forward` is another method of it, which may itself call `forward`."""

    def __init__(self, model: nn.Module, name: str) -> None:
        super().__init__()
        self.model = model
        self.name = name

    def forward(self, *inputs: torch.Tensor) -> Any:
        return getattr(self.model, self.name)(*inputs)


def load_methods(arguments: Namespace) -> list[LoadedMethod]:
    methods = by_method(arguments)
    built: dict[Reference, Built] = {}
    for own in methods.values():
        if isinstance(own.model, Reference) and own.model not in built:
            built[own.model] = _build(own.model, has_weights=own.weights is not None)
    if not arguments.methods and isinstance(whole := built.get(arguments.model), Mapping):
        methods = dict.fromkeys(whole, arguments)
    loaded = []
    for name, own in methods.items():
        specs = _specs(own)
        if isinstance(own.model, Path):
            loaded.append(LoadedMethod(name, own, *_program_and_specs(own.model, specs)))
            continue
        model = _entry(built[own.model], name, own.model)
        if len(methods) > 1:
            model = copy.deepcopy(model)  # Each has its own weights and layout, and may train.
        if own.weights:
            load_weights(model, own.weights, own.weights_key)
        if own.channels_last:
            model.to(memory_format=torch.channels_last)
        is_named = "model" in arguments.methods.get(name, ())
        if not is_named and isinstance(built[own.model], nn.Module):
            model = _part(model, name)
        loaded.append(LoadedMethod(name, own, model, specs))
    return loaded


def _specs(arguments: Namespace) -> list[ModelInputSpec]:
    return [
        ModelInputSpec(
            shape, getattr(torch, dtype), _layout(arguments.channels_last and len(shape) == 4)
        )
        for shape, dtype in arguments.input_shape or ()
    ]


def _build(reference: Reference, *, has_weights: bool) -> Built:
    model = found = load_object(reference)
    if callable(found) and not isinstance(found, nn.Module):
        with blaming(f"Calling {reference} without arguments"):
            model = found()
    modules = model if isinstance(model, Mapping) and model else {"forward": model}
    if not all(isinstance(k, str) and isinstance(v, nn.Module) for k, v in modules.items()):
        raise ModelError(
            f"{reference} gives a {type(model).__name__}. It must be an nn.Module or a dict of "
            "them by method name, or a class or function that makes one."
        )
    has_parameters = any(True for each in modules.values() for _ in each.parameters())
    if isinstance(found, type) and not has_weights and has_parameters:
        logger.warning("Without --weights, %s has the weights that it is built with.", reference)
    built: Built = model
    return built


def _entry(built: Built, name: str, reference: Reference) -> nn.Module:
    if isinstance(built, nn.Module):
        return built
    if name not in built:
        raise ModelError(f"{reference} has no method {name!r}. It has {', '.join(built)}.")
    return built[name]


def _part(model: nn.Module, name: str) -> nn.Module:
    """The model itself, a submodule, or one of its Python methods."""
    if name == "forward":
        return model
    part = getattr(model, name, None)
    if isinstance(part, nn.Module):
        return part
    if not inspect.ismethod(part) or hasattr(nn.Module, name):
        own = [key for key, each in vars(type(model)).items() if inspect.isfunction(each)]
        names = [key for key in (*own, *dict(model.named_children())) if not key.startswith("_")]
        raise ModelError(
            f"{type(model).__name__} has no method or submodule {name!r}. It has "
            f"{', '.join(names)}. To export a whole model under that name, write --method "
            f"{name}=MODEL."
        )
    return _MethodCall(model, name)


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
