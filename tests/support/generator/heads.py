"""The ends of generated models: from the body's tensor to the outputs."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from numpy import s_
from torch import nn
from torch.nn import functional as F

from support.generator.blocks import SIDE, C


class Head(NamedTuple):
    """`parts` index the pieces of the last output that have a meaning or a unit of their own."""

    layer: Callable
    function: Callable
    parts: tuple = ()


def dense(outputs):
    return lambda: nn.Linear(C * SIDE * SIDE, outputs)


def pointwise(*widths):
    return lambda: nn.ModuleList(nn.Conv2d(C, width, 1) for width in widths)


def columns(count):
    return tuple(s_[:, each] for each in range(count))


def yolo(m, x):
    return torch.cat([m[0](x).sigmoid() * 640, m[1](x).sigmoid()], 1).flatten(2)


def anchored():
    """Each cell has a small anchor and a large one."""
    layers = pointwise(8, 4)()
    steps = (torch.arange(SIDE) + 0.5) / SIDE
    layers.register_buffer("centres", torch.cartesian_prod(steps, steps).repeat_interleave(2, 0))
    layers.register_buffer("sizes", torch.tensor([[0.03, 0.04], [0.6, 0.8]]).repeat(SIDE**2, 1))
    return layers


def decode_anchors(m, x):
    offsets, scores = (
        layer(x).permute(0, 2, 3, 1).contiguous().view(1, -1, width)
        for layer, width in zip(m, (4, 2), strict=True)
    )
    centres = m.centres + 0.1 * offsets[..., :2] * m.sizes
    sizes = (0.2 * offsets[..., 2:]).exp() * m.sizes
    return scores.softmax(2), torch.cat([centres - sizes / 2, centres + sizes / 2], 2)


def in_units(scales, offsets):
    def layer():
        linear = dense(len(scales))()
        linear.register_buffer("scales", torch.tensor(scales))
        linear.register_buffer("offsets", torch.tensor(offsets))
        return linear

    return Head(layer, lambda m, x: m(x.flatten(1)) * m.scales + m.offsets, columns(len(scales)))


def class_and_embedding(m, x):
    embedding = m(x.flatten(1))
    return embedding[:, :4].argmax(1), F.normalize(embedding)


IMAGE_HEADS = {
    "none": Head(nn.Identity, lambda m, x: x),
    "classifier": Head(dense(16), lambda m, x: m(x.flatten(1))),
    "pooled": Head(
        lambda: nn.Linear(C, 16), lambda m, x: m(F.adaptive_avg_pool2d(x, 2)[:, :, 0, 0])
    ),
    "summed": Head(nn.Identity, lambda m, x: x.relu().sum((2, 3))),
    "probabilities": Head(dense(16), lambda m, x: m(x.flatten(1)).sigmoid()),
}

# Their weights are scaled to the body's values, as training would leave them.
FITTED_HEADS = {
    "yolo": Head(pointwise(4, 4), yolo, (s_[:, :4], s_[:, 4:])),
    "anchors": Head(anchored, decode_anchors, (s_[:, ::2], s_[:, 1::2])),
    "unlike_units": in_units([1000.0, 1.0, 0.1], [0.0, 0.0, 0.0]),
    "weather": in_units([5.0, 8.0, 0.1], [1013.0, 15.0, 0.5]),
    "pressure": Head(dense(1), lambda m, x: m(x.flatten(1)) * 5 + 1013),
    "class_index": Head(dense(4), lambda m, x: m(x.flatten(1)).argmax(1)),
    "segments": Head(pointwise(4), lambda m, x: m[0](x).argmax(1)),
    "alarms": Head(dense(8), lambda m, x: m(x.flatten(1)).sigmoid() > 0.5),
    "class_and_embedding": Head(dense(16), class_and_embedding),
    "two_maps": Head(pointwise(8, 2), lambda m, x: (m[0](x).relu(), m[1](x).tanh() * 100)),
    "heat_map": Head(pointwise(16), lambda m, x: m[0](x).flatten(1).softmax(1)),
    "total": Head(pointwise(64), lambda m, x: m[0](x).mean((1, 2, 3))),
}

HEADS = IMAGE_HEADS | FITTED_HEADS
