"""Loads `--weights` into a model, and never runs pickled code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from neutron_recipes import ModelError
from neutron_recipes.extras import import_extra

# Where training scripts put the state dict in a checkpoint.
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_PARALLEL_PREFIX = "module."


def load_weights(model: nn.Module, path: Path) -> None:
    state = _read_safetensors(path) if path.suffix.lower() == ".safetensors" else _read_torch(path)
    own = model.state_dict(keep_vars=True)
    if not state.keys() & own.keys():
        state = {name.removeprefix(_PARALLEL_PREFIX): value for name, value in state.items()}
    # safetensors stores a tied weight under one of its names only.
    by_identity = {id(own[name]): value for name, value in state.items() if name in own}
    tied = {name: by_identity[id(each)] for name, each in own.items() if id(each) in by_identity}
    try:
        model.load_state_dict(tied | state)
    except RuntimeError as error:
        raise ModelError(f"{path} does not fit the model. {error}") from error


def _read_safetensors(path: Path) -> dict[str, Any]:
    safetensors = import_extra(
        "safetensors.torch", package="safetensors", extra="safetensors", purpose=f"Reading {path}"
    )
    try:
        return dict(safetensors.load_file(path))
    except Exception as error:
        raise ModelError(f"{path} is not a safetensors file: {error}") from error


def _read_torch(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise ModelError(
            f"{path} is not a file of plain tensors, and pickled code is never loaded. Save the "
            "weights with torch.save(model.state_dict(), path)."
        ) from error
    if not isinstance(content, Mapping) or not all(isinstance(key, str) for key in content):
        raise ModelError(f"{path} holds a {type(content).__name__} that is not a state dict.")
    nested = (content.get(key) for key in _CHECKPOINT_KEYS)
    return dict(next((each for each in nested if isinstance(each, Mapping)), content))
