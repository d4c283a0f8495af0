"""The float model with the channels that an equalized program has, to compare layers with."""

import copy
import math

from torch import nn

from neutron_recipes.quantization.equalization import Factors


def as_equalized(model: nn.Module, factors: Factors) -> nn.Module:
    """`model` is not changed."""
    if not factors:
        return model
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    twin = copy.deepcopy(model, {id(each): each for each in tensors.values()})
    for name, each in factors.items():
        path, _, attribute = name.rpartition(".")
        owner = twin.get_submodule(path)
        old = getattr(owner, attribute)
        new = (old.detach() * math.prod(each)).to(old.dtype)
        setattr(owner, attribute, nn.Parameter(new) if isinstance(old, nn.Parameter) else new)
    return twin
