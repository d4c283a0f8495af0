"""Finds the state that a model keeps by assignment, which a capture drops in silence."""

import collections
import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from neutron_recipes.upstream.inspection import flatten_outputs

_CONTAINERS = (list, dict, collections.deque)


def dropped_state(model: nn.Module, inputs: Sequence[torch.Tensor]) -> list[str]:
    """The attributes that one call assigns and the next one's result depends on.

    A cache, or a value that is kept only to be looked at, is no state.
    """
    try:
        with _on_scratch_copies(model):
            first = _attributes(model)
            _call(model, inputs)
            assigned = [
                place
                for place, held in _attributes(model).items()
                if _differ(held, first.get(place))
            ]
            if not assigned:
                return []
            remembering = _call(model, inputs)
        with _on_scratch_copies(model):
            initial = [copy.copy(getattr(*place, None)) for place in assigned]
            _call(model, inputs)
            for place, value in zip(assigned, initial, strict=True):
                if place in first:
                    setattr(*place, value)
                else:
                    delattr(*place)
            forgetting = _call(model, inputs)
    # The capture reports a model that fails, and one may well fail on these inputs alone.
    except Exception:
        return []
    pairs = zip(remembering, forgetting, strict=False)
    if all(a.shape == b.shape and a.allclose(b, equal_nan=True) for a, b in pairs):
        return []
    paths = {module: f"{path}." if path else "" for path, module in model.named_modules()}
    return [paths.get(module, "") + name for module, name in assigned]


def _call(model: nn.Module, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        results = flatten_outputs(model(*(each.clone() for each in inputs)))
    return [each.clone() for each in results if isinstance(each, torch.Tensor)]


def _attributes(model: nn.Module) -> dict[tuple[nn.Module, str], list[Any]]:
    """What each attribute and buffer holds."""
    stock = vars(nn.Module())
    return {
        (module, name): list(value.values() if isinstance(value, dict) else value)
        if isinstance(value, _CONTAINERS)
        else [value]
        for module in model.modules()
        for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items()
        if name not in stock
    }


def _differ(held: list[Any], before: list[Any] | None) -> bool:
    return before is None or list(map(id, held)) != list(map(id, before))


@contextlib.contextmanager
def _on_scratch_copies(model: nn.Module) -> Iterator[None]:
    """In place, since not every model can be deep-copied."""
    originals = {module: dict(vars(module)) for module in model.modules()}
    try:
        for module, attributes in originals.items():
            vars(module).update({name: _scratch(value) for name, value in attributes.items()})
        yield
    finally:
        for module, attributes in originals.items():
            vars(module).clear()
            vars(module).update(attributes)


def _scratch(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and not isinstance(value, nn.Parameter):
        return value.detach().clone()
    if not isinstance(value, _CONTAINERS):
        return value
    copied: Any = copy.copy(value)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        copied[key] = _scratch(item)
    return copied
