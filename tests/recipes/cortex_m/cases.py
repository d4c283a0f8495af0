"""Calls that get a Cortex-M kernel, and calls that must stay float."""

import torch
from torch import nn
from torch.nn import functional as F

from recipes.rewrites.cases import ROW, SIGNAL, case, layer, plain
from support.models import Function


def classifier():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3), nn.ReLU6(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(16, 10)),
    )


def every_kernel():
    def forward(m, x):
        x = m.up(F.avg_pool2d(m.depthwise(x), 3, 2, 1))
        x = F.max_pool2d(F.gelu(x) * x.mean((2, 3), keepdim=True) - x, 2)
        x = m.pointwise(x).flatten(2)
        return m.head(torch.bmm(x, x.transpose(1, 2)).softmax(1).flatten(1))

    return Function(
        forward,
        depthwise=nn.Conv2d(8, 8, 3, padding=1, groups=8),
        up=nn.ConvTranspose2d(8, 8, 2, 2),
        pointwise=nn.Conv2d(8, 4, 1),
        head=nn.Linear(16, 4),
    )


def _widened(*layers):
    return layer(lambda: nn.Sequential(nn.Conv2d(8, 24, 1), *(each() for each in layers)))


BATCH = (2, 8, 6, 6)
INT8 = {
    "strided": layer(lambda: nn.Conv2d(8, 5, (3, 2), (2, 1), (0, 1), bias=False)),
    "one channel": layer(lambda: nn.Sequential(nn.Conv2d(8, 1, 3), nn.Conv2d(1, 3, 2))),
    "one pixel": layer(lambda: nn.Sequential(nn.Conv2d(8, 4, 6), nn.Conv2d(4, 4, 3, padding=2))),
    "signal": layer(lambda: nn.Sequential(nn.Conv1d(8, 8, 5, 2, 3), nn.MaxPool1d(2)), SIGNAL),
    "depthwise": layer(lambda: nn.Conv2d(8, 8, 5, padding=2, groups=8)),
    "depthwise batch": layer(lambda: nn.Conv2d(8, 8, 3, groups=8), BATCH),
    "depth multiplier": _widened(lambda: nn.Conv2d(24, 48, 3, groups=24)),
    "many groups": _widened(lambda: nn.Conv2d(24, 12, 1, groups=12)),
    "transposed": layer(lambda: nn.ConvTranspose2d(8, 3, (4, 3), (2, 3)), BATCH),
    "transposed wide": _widened(lambda: nn.ConvTranspose2d(24, 4, 3, 2, 1)),
    "transposed wider": _widened(lambda: nn.ConvTranspose2d(24, 3, (4, 2), (1, 2), (3, 0))),
    "linear": layer(lambda: nn.Sequential(nn.Linear(6, 5), nn.Linear(5, 3, bias=False)), SIGNAL),
    "relu with a range of its own": plain(lambda x: (x - 0.5).relu() + x.neg().relu(), ROW),
    "tables": plain(lambda x: F.hardsigmoid(4 * x) + F.mish(x).abs() + F.leaky_relu(x)),
    "sums": plain(lambda x: torch.add(x.amax(1, keepdim=True) - x, x.abs(), alpha=0.5), BATCH),
    "channel constants": case(lambda m, x: m.mean[:, None, None] - x * m.std[:, None, None], BATCH),
    "product and relu": plain(lambda x: (x * x.flip(2).abs()).relu()),
    "max pool": plain(lambda x: F.max_pool2d(x - 1, 3, 2, 1, ceil_mode=True), BATCH),
    "average pools": plain(
        lambda x: F.avg_pool2d(F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), 3, 2, 0, True),
        BATCH,
    ),
    "means": plain(
        lambda x: F.adaptive_avg_pool2d(x, (3, 2)).mean(1) + x.mean((1, 3))[:, :3, None]
    ),
    "softmax": plain(lambda x: (9 * x).softmax(1) + (9 * x).softmax(-1)),
    "pads": plain(lambda x: F.pad(F.pad(x[:, :1], (1, 0, 0, 2, 1, 1), value=0.2), (-1, 1))),
    "pad a signal": plain(lambda x: F.pad(x, (2, 1)), SIGNAL),
    "nearest": plain(lambda x: F.interpolate(x, scale_factor=(2, 3))),
    "parts": plain(lambda x: torch.cat([each.abs() for each in x.chunk(3, 1)[::-1]], 1)),
}

# With a part of the reason.
FLOAT = {
    "dilated": layer(lambda: nn.Conv2d(8, 8, 3, dilation=2)),
    "output_padding": layer(lambda: nn.ConvTranspose2d(8, 8, 3, 2, output_padding=1)),
    "padding or": layer(lambda: nn.ConvTranspose2d(8, 8, 4, 2, 1)),
    "or stride": layer(lambda: nn.ConvTranspose2d(8, 4, 1, 2)),
    "no dilation": plain(lambda x: F.max_pool2d(x, 2, dilation=2)),
    "divisor_override": plain(lambda x: F.avg_pool2d(x, 2, divisor_override=3)),
    "not all of one size": plain(lambda x: F.adaptive_avg_pool2d(x, 4)),
    "no Cortex-M kernel": layer(lambda: nn.Sequential(nn.LayerNorm(6), nn.Conv2d(8, 8, 1))),
}
