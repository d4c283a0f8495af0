"""The starts of generated models: their inputs, and the way from those to the body's tensor."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from support.generator.blocks import SHAPE, SIDE, C

SIZE = C * SIDE * SIDE
# Pressure, temperature, humidity, light, current, voltage, tilt and speed.
MEANS = torch.tensor([1013, 20, 0.5, 2e4, 0.01, 3.3, 0, 900])
DEVIATIONS = torch.tensor([5, 6, 0.1, 5e3, 0.002, 0.05, 1, 200])


class Stem(NamedTuple):
    """`draw(level)` gives one sample, whose signal is `level` times as strong as usual."""

    draw: Callable
    layer: Callable
    function: Callable


def image(level):
    """With an offset for each channel, so that pooling leaves a signal."""
    return level * (torch.randn(SHAPE) + torch.randn(1, C, 1, 1) / 2)


def sound(level):
    """A tone over faint noise, at a volume that spans 30 dB."""
    pitch, volume = torch.rand(2)
    tone = torch.sin(3 * pitch * torch.arange(144))
    return (level * 10 ** (-1.5 * volume) * (tone + 0.05 * torch.randn(1, 1, 144)),)


def filter_bank():
    return nn.Conv1d(1, 128, 32, stride=16, bias=False)


def power(m, x):
    real, imaginary = m(x).chunk(2, 1)
    return real * real + imaginary * imaginary


def sensors(level):
    return (MEANS + level * DEVIATIONS * torch.randn(1, 8),)


def standardizing():
    layer = nn.Linear(8, SIZE)
    layer.register_buffer("means", MEANS.clone())
    layer.register_buffer("deviations", DEVIATIONS.clone())
    return layer


def ratios(m, x):
    first, second = x.chunk(2, 1)
    return m(torch.cat([first / second, (first - second) / (first + second), first.log()], 1))


def readings(level):
    return (1013 + 0.3 * level * torch.randn(1, C, 64),)


def row_with_an_id(level):
    return (torch.cat([torch.randint(500, (1, 1)), level * torch.randn(1, 8)], 1),)


def padded_sequence(level):
    return level * torch.randn(1, 8, 16), torch.arange(8)[None] < torch.randint(2, 9, ())


STEMS = {
    "image": Stem(lambda level: (image(level),), nn.Identity, lambda m, x: x),
    "pixels": Stem(
        lambda level: ((120 + 50 * image(level)[:, :3]).clamp(0, 255).round(),),
        lambda: nn.Conv2d(3, C, 3, padding=1),
        lambda m, x: m((x / 255 - 0.45) / 0.22),
    ),
    "unlike_units": Stem(sensors, standardizing, lambda m, x: m((x - m.means) / m.deviations)),
    "ratios": Stem(
        lambda level: ((level * torch.randn(1, 8)).exp(),), lambda: nn.Linear(12, SIZE), ratios
    ),
    "log_power": Stem(sound, filter_bank, lambda m, x: (power(m, x) + 1e-6).log() / 4 + 2),
    "magnitude": Stem(sound, filter_bank, lambda m, x: power(m, x).sqrt() * 8),
    "layer_norm_readings": Stem(readings, lambda: nn.LayerNorm(64), lambda m, x: m(x)),
    "group_norm_readings": Stem(readings, lambda: nn.GroupNorm(2, C), lambda m, x: m(x)),
    "tokens": Stem(
        lambda level: (torch.randint(50, (1, 8)),), lambda: nn.Embedding(50, 64), lambda m, x: m(x)
    ),
    "id_column": Stem(
        row_with_an_id,
        lambda: nn.ModuleList([nn.Embedding(500, 8), nn.Linear(16, SIZE)]),
        lambda m, x: m[1](torch.cat([m[0](x[:, 0].long()), x[:, 1:]], 1)),
    ),
    "image_and_vector": Stem(
        lambda level: (image(level), 100 * torch.randn(1, 4)),
        lambda: nn.Linear(4, C),
        lambda m, x, vector: x * m(vector / 100)[:, :, None, None],
    ),
    "colour_and_depth": Stem(
        lambda level: (image(level)[:, :3], 2000 + 500 * image(level)[:, :1]),
        lambda: nn.Conv2d(4, C, 3, padding=1),
        lambda m, colour, depth: m(torch.cat([colour, depth / 1000 - 2], 1)),
    ),
    "padding_mask": Stem(
        padded_sequence,
        lambda: nn.Linear(16, 64),
        lambda m, x, mask: m(x).masked_fill(~mask[..., None], 0),
    ),
}
