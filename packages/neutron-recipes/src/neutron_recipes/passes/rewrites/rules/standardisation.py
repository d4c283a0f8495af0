"""`(x - mean) / std`, and any such chain with constants for each channel, is one convolution."""

from typing import NamedTuple

import torch
from torch.fx import Node

from neutron_recipes.graph.aliases import writes
from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import (
    calls,
)
from neutron_recipes.passes.rewrites import channels
from neutron_recipes.passes.rewrites.scope import Scope, dim_of

EMITS = (*channels.EMITS, "aten.permute_copy.default")


class _Affine(NamedTuple):
    source: Node
    scale: torch.Tensor
    shift: torch.Tensor


def applies(node: Node, scope: Scope) -> bool:
    goes_on = len(node.users) == 1 and _step(next(iter(node.users)), scope) is not None
    return not goes_on and _channel_dim(_chain(node, scope)) is not None


def rewrite(node: Node, scope: Scope) -> Node:
    chain = _chain(node, scope)
    dim = _channel_dim(chain)
    assert dim is not None
    scales = chain.scale.flatten()
    shifts = chain.shift.flatten().expand_as(scales)
    return channels.as_image(
        node, chain.source, dim, lambda image: channels.convolve(node, image, scales, shifts)
    )


def _chain(node: Node, scope: Scope) -> _Affine:
    chain = _Affine(node, torch.ones(()), torch.zeros(()))
    while step := _step(chain.source, scope):
        chain = _Affine(
            step.source, chain.scale * step.scale, chain.scale * step.shift + chain.shift
        )
        if len(step.source.users) > 1:
            break
    return chain


def _step(node: Node, scope: Scope) -> _Affine | None:
    if not calls(node, "add", "sub", "mul", "div") or node.kwargs or len(node.args) != 2:
        return None
    source, other = node.args
    if calls(node, "add", "mul") and scope.constant(source) is not None:
        source, other = other, source
    value = scope.constant(other)
    if value is None or not isinstance(source, Node) or not scope.can_replace(node):
        return None
    if shape_of(source) != shape_of(node) or (scope.is_written(source) and not writes(node)):
        return None
    if calls(node, "add", "sub"):
        return _Affine(source, torch.ones(()), value if calls(node, "add") else -value)
    return _Affine(source, value if calls(node, "mul") else 1 / value, torch.zeros(()))


def _channel_dim(chain: _Affine) -> int | None:
    """The one dimension along which the constants vary. A shift alone is on the NPU already."""
    source, scale, shift = chain
    if scale.numel() == 1 or not (
        scale.isfinite().all() and scale.all() and shift.isfinite().all()
    ):
        return None
    shape = torch.broadcast_shapes(scale.shape, shift.shape)  # type: ignore[no-untyped-call]
    varying = [dim_of(source, dim) for dim in range(-len(shape), 0) if shape[dim] > 1]
    return varying[0] if len(varying) == 1 and channels.fits(source, varying[0]) else None
