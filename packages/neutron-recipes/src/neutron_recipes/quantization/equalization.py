"""Cross-layer equalization (Nagel et al., 2019).

All channels of an activation share one int8 range, so the small ones round away. Where one layer
feeds the next through operators that commute with scaling, a channel can be multiplied in the
first and divided in the second, and the float model stays the same.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.fx import GraphModule, Node

from neutron_recipes.data.samples import Sample
from neutron_recipes.graph.editing import shape_of, stored_value
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.graph.running import run_watched
from neutron_recipes.graph.table import Trait, has
from neutron_recipes.quantization.weighted import channel_dimension, is_weighted, replace_value

_ELEMENTWISE = ("relu", "leaky_relu", "prelu", "dropout", "feature_dropout", "clone", "contiguous")
_POOLS = {f"{kind}_pool{rank}d": rank for kind in ("max", "avg", "adaptive_avg") for rank in (1, 2)}
# Each link of a chain moves its neighbours, so the chain is swept until it rests.
_MOST_SWEEPS = 50
_AT_REST = 0.01
# How far below a ReLU6's limit the samples must stay, for the inputs that they do not show.
_HEADROOM = 1.25

# By a tensor's name, what it has been multiplied with.
Factors = dict[str, list[torch.Tensor]]


class _Place(NamedTuple):
    """Where the channels are in a result. After flattening, each has `width` entries there."""

    node: Node
    dimension: int
    width: int = 1


@dataclass
class _Link:
    """A layer, its BatchNorm, and all the layers that its result reaches."""

    layer: Node
    norm: Node | None
    readers: list[_Place]
    clips: list[_Place]
    factor: torch.Tensor
    least: torch.Tensor
    most: torch.Tensor


def equalize(graph: GraphModule, samples: Callable[[], Sequence[Sample]]) -> Factors:
    """Only a model with ReLU6 asks for `samples`."""
    links = _links(graph)
    if any(link.clips for link in links):
        _respect_clipping(graph, links, samples())
    for _ in range(_MOST_SWEEPS):
        if max([_balance(link, links) for link in links], default=0) < _AT_REST:
            break
    factors: Factors = {}
    for link in links:
        for constant, factor in _scalings(link):
            replace_value(constant, _value(constant) * factor)
            factors.setdefault(str(constant.target), []).append(factor)
    return factors


def can_equalize(graph: GraphModule) -> bool:
    return bool(_links(graph))


def _links(graph: GraphModule) -> list[_Link]:
    links = []
    for layer in filter(_is_scalable, graph.graph.nodes):
        dimension, user = channel_dimension(layer), next(iter(layer.users), layer)
        is_folded = len(layer.users) == dimension == 1 and calls(user, "batch_norm")
        norm = user if is_folded and _owns_constants(user) and user.args[3] is not None else None
        places = list(_reached(_Place(norm or layer, dimension)))
        if places and None not in places:
            readers = [each for each in places if each and is_weighted(each.node)]
            clips = [each for each in places if each and not is_weighted(each.node)]
            ones = torch.ones(shape_of(layer)[dimension], dtype=torch.float64)
            links.append(_Link(layer, norm, readers, clips, ones, ones * 0, ones * math.inf))
    return [link for link in links if link.readers]


def _is_scalable(node: Node) -> bool:
    return is_weighted(node) and _owns_constants(node)


def _owns_constants(node: Node) -> bool:
    constants = node.all_input_nodes[1:]
    return bool(constants) and all(
        stored_value(each) is not None and len(each.users) == 1 for each in constants
    )


def _reached(place: _Place) -> Iterator[_Place | None]:
    """The layers and ReLU6s that get these channels, and None for a user that would notice."""
    for user in place.node.users:
        if not user.args or user.args[0] is not place.node:
            yield None
        elif _is_scalable(user) and channel_dimension(user) == place.dimension:
            yield place._replace(node=user)
        elif (after := _carried(place, user)) is None:
            yield None
        else:
            if calls(user, "hardtanh", "relu6"):
                yield after
            yield from _reached(after)


def _carried(place: _Place, user: Node) -> _Place | None:
    given, shape = arguments(user), shape_of(place.node)
    later = len(shape) - 1 - place.dimension
    if has(user, Trait.RESHAPES) and has(user, Trait.INHERITS):
        return _reshaped(place, user)
    if calls(user, "mean", "amax"):
        commutes = min(each % len(shape) for each in given.get("dim") or [0]) > place.dimension
    elif calls(user, "pad"):
        commutes = not given["value"] and len(given["pad"]) <= 2 * later
    elif calls(user, "hardtanh"):
        commutes = given["min_val"] == 0
    else:
        pools = (name for name, rank in _POOLS.items() if rank <= later)
        commutes = calls(user, "relu6", *_ELEMENTWISE, *pools)
    return place._replace(node=user) if commutes else None


def _reshaped(place: _Place, user: Node) -> _Place | None:
    before, after, dimension = shape_of(place.node), shape_of(user), place.dimension
    if len(after) <= dimension or before[:dimension] != after[:dimension]:
        return None
    width, rest = divmod(after[dimension] * place.width, before[dimension])
    return None if rest else _Place(user, dimension, width)


def _respect_clipping(graph: GraphModule, links: list[_Link], samples: Sequence[Sample]) -> None:
    """ReLU6 commutes with scaling only in the channels that stay below its limit."""
    clips = {place.node: (link, place) for link in links for place in link.clips}

    def limit(node: Node, value: torch.Tensor) -> None:
        if node in clips:
            link, place = clips[node]
            peaks = value.movedim(place.dimension, 0).reshape(len(link.factor), -1).amax(1).abs()
            room = arguments(node).get("max_val", 6.0) / (_HEADROOM * peaks.double())
            link.most = link.most.minimum(room.clamp(min=1))
            link.least[room < 1] = 1

    for sample in samples:
        run_watched(graph, sample, limit)
    for link, _ in clips.values():
        # No sample has shown how large these get.
        link.most[link.most.isinf()] = 1


def _balance(link: _Link, links: list[_Link]) -> float:
    """Make each channel as large in its layer as in its readers. Return the largest change."""
    rows, bias = _folded(link.layer, links)
    written = (rows.flatten(1).square().sum(1) + bias.square()).sqrt()
    read = torch.stack([_columns(reader, links) for reader in link.readers]).sum(0).sqrt()
    change = (read / written).sqrt()
    is_live = change.isfinite() & (change > 0)
    if not is_live.any():
        return 0
    # The activation as a whole keeps its size.
    change = torch.where(is_live, change / change[is_live].median(), 1)
    old, link.factor = link.factor, (link.factor * change).clamp(link.least, link.most)
    return float((link.factor / old).log().abs().max())


def _columns(reader: _Place, links: list[_Link]) -> torch.Tensor:
    """For each channel, the squared size of the weights that read it."""
    weight, _ = _folded(reader.node, links)
    groups = arguments(reader.node).get("groups", 1)
    squares = weight.square().reshape(groups, len(weight) // groups, weight.shape[1], -1)
    return squares.sum((1, 3)).reshape(-1, reader.width).sum(1)


def _folded(layer: Node, links: list[_Link]) -> tuple[torch.Tensor, torch.Tensor]:
    """The weight and the bias as the NPU would get them with the factors so far."""
    given = arguments(layer)
    weight = _value(given["weight"])
    bias = _value(given["bias"]) if given["bias"] else torch.zeros(len(weight))
    gain = torch.ones(len(weight), dtype=torch.float64)
    user = next(iter(layer.users), layer)
    if calls(user, "batch_norm") and channel_dimension(layer) == 1 and _owns_constants(user):
        norm = arguments(user)
        if norm["running_var"]:
            gain = (_value(norm["running_var"]) + norm["eps"]).rsqrt()
            gain = gain * (_value(norm["weight"]) if norm["weight"] else 1)
            bias = (bias - _value(norm["running_mean"])) * gain
            bias = bias + (_value(norm["bias"]) if norm["bias"] else 0)
    for link in links:
        if link.layer is layer:
            gain, bias = gain * link.factor, bias * link.factor
        for reader in link.readers:
            if reader.node is layer:
                weight = weight / _for_columns(link.factor, reader)
    return weight * _for_rows(gain, weight), bias


def _scalings(link: _Link) -> Iterator[tuple[Node, torch.Tensor]]:
    constants = link.layer.all_input_nodes[1:]
    if link.norm is not None:
        norm = arguments(link.norm)
        constants = [norm["weight"]] if norm["weight"] else [*constants, norm["running_mean"]]
        constants += filter(None, [norm["bias"]])
    for constant in constants:
        yield constant, _for_rows(link.factor, _value(constant))
    for reader in link.readers:
        yield arguments(reader.node)["weight"], 1 / _for_columns(link.factor, reader)


def _for_rows(factor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return factor.reshape(-1, *[1] * (like.dim() - 1))


def _for_columns(factor: torch.Tensor, reader: _Place) -> torch.Tensor:
    given = arguments(reader.node)
    rows, _, *kernel = shape_of(given["weight"])
    groups = given.get("groups", 1)
    columns = factor.repeat_interleave(reader.width).reshape(groups, -1, *[1] * len(kernel))
    return columns if groups == 1 else columns.repeat_interleave(rows // groups, 0)


def _value(constant: Node) -> torch.Tensor:
    value = stored_value(constant)
    assert value is not None
    return value.detach().double()
