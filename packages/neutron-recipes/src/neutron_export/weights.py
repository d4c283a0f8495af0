"""Loads `--weights` into a model, and never runs pickled code."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from neutron_recipes import ModelError
from neutron_recipes.data.reading import listed
from neutron_recipes.data.unpickling import class_left_out, load_without_code
from neutron_recipes.extras import import_extra

logger = logging.getLogger(__name__)

# Where training scripts put the state dict in a checkpoint, in the order of our preference.
_USUAL_PLACES = ("state_dict", "model_state_dict", "model", ".")
# What torch.compile, DataParallel and activation checkpointing add to the keys.
_WRAPPERS = {"_orig_mod", "module", "_checkpoint_wrapped_module"}
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|shadow|teacher)(?![a-z])", re.IGNORECASE)
_MAX_DEPTH = 4


class _Candidate(NamedTuple):
    """Tensors under one place and prefix, by the model's own names."""

    name: str
    state: dict[str, Any]
    left_out: list[str]


def load_weights(model: nn.Module, path: Path, key: str | None = None) -> None:
    is_safetensors = path.suffix.lower() == ".safetensors"
    content = _read_safetensors(path) if is_safetensors else load_without_code(path, ModelError)
    own = model.state_dict(keep_vars=True)
    candidates = [
        candidate
        for place, tensors in _state_dicts(content, (), set())
        for candidate in _candidates(place, tensors, own)
    ]
    if not candidates and (own or content != {}):
        raise ModelError(_why_no_weights(content, path))
    state = _choose(candidates, own, path, key).state if candidates else {}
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


def _state_dicts(
    content: Any, place: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    """Every dict of tensors in a checkpoint, with the keys that lead to it."""
    if len(place) > _MAX_DEPTH or id(content) in seen:
        return
    if isinstance(content, Mapping):
        items = {str(key): value for key, value in content.items()}
        tensors = {
            key: value
            for key, value in items.items()
            if isinstance(value, torch.Tensor) or key.endswith("_extra_state")
        }
        if tensors:
            yield place, tensors
    elif isinstance(content, (list, tuple)):
        items = {str(index): value for index, value in enumerate(content)}
    else:
        return
    for key, value in items.items():
        yield from _state_dicts(value, (*place, key), seen | {id(content)})


def _candidates(
    place: tuple[str, ...], tensors: dict[str, Any], own: Mapping[str, Any]
) -> Iterator[_Candidate]:
    """One for each prefix, such as Lightning's `model.`, under which the model's keys stand."""
    if tensors.keys() <= own.keys():
        yield _Candidate(".".join(place) or ".", tensors, [])
        return
    own_names = {_unwrapped(name): name for name in own}
    # The last is AveragedModel's own counter.
    saved = {_unwrapped(key): each for key, each in tensors.items() if key != "n_averaged"}
    prefixes = dict.fromkeys(
        parts[:length]
        for parts in saved
        for length in range(len(parts))
        if parts[length:] in own_names
    )
    for prefix in {(): None} | prefixes:
        state, left_out = {}, []
        for parts, value in saved.items():
            if parts[: len(prefix)] != prefix:
                left_out.append(".".join(parts))
            elif (rest := parts[len(prefix) :]) != ("n_averaged",):
                state[own_names.get(rest, ".".join(rest))] = value
        yield _Candidate(".".join(place + prefix) or ".", state, left_out)


def _unwrapped(key: str) -> tuple[str, ...]:
    return tuple(part for part in key.split(".") if part not in _WRAPPERS)


def _choose(
    candidates: list[_Candidate], own: Mapping[str, Any], path: Path, key: str | None
) -> _Candidate:
    def coverage(candidate: _Candidate) -> int:
        """How many of the model's tensors it has. Old checkpoints lack BatchNorm's counter."""
        return len(
            {
                id(own[name])
                for name, value in candidate.state.items()
                if name in own
                and not name.endswith("num_batches_tracked")
                and getattr(value, "shape", None) == getattr(own[name], "shape", None)
            }
        )

    def rank(candidate: _Candidate) -> tuple[int, bool, bool, int]:
        place = (*_USUAL_PLACES, candidate.name).index(candidate.name)
        is_averaged = _AVERAGED.search(candidate.name) is not None
        has_strangers = not candidate.state.keys() <= own.keys()
        return -coverage(candidate), has_strangers, is_averaged, place

    ranked = sorted(candidates, key=rank)
    rivals = [each for each in ranked if 2 * coverage(each) > coverage(ranked[0])] or ranked[:1]
    if key is not None:
        named = [each for each in rivals if each.name == key]
        named += [each for each in ranked if each.name == key or f".{key}." in f".{each.name}."]
        if not named:
            has = listed(repr(each.name) for each in rivals)
            raise ModelError(f"{path} has no weights under {key!r}. It has them under {has}.")
        return named[0]
    taken, *others = rivals
    if others:
        logger.warning(
            "%s holds several sets of weights. Took %r; choose %s with --weights-key.",
            path,
            taken.name,
            " or ".join(repr(each.name) for each in others),
        )
    elif taken.left_out:
        logger.warning(
            "Took the weights under %r in %s, and left out %s.",
            taken.name,
            path,
            listed(taken.left_out),
        )
    return taken


def _why_no_weights(content: Any, path: Path) -> str:
    values = content.values() if isinstance(content, Mapping) else ()
    if pickled := next(filter(None, map(class_left_out, [content, *values])), None):
        return (
            f"{path} holds a pickled {pickled} and no state dict, and pickled code is never "
            "loaded. Save the weights with torch.save(model.state_dict(), path)."
        )
    return f"{path} holds a {type(content).__name__} that is not a state dict."
