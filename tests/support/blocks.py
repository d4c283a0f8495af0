"""Small classifiers of 8x8 digits, from the blocks that leave work on the CPU without rewrites."""

import torch
from torch import nn
from torch.nn import functional as F

from support.models import Function

SHAPE = (1, 1, 8, 8)


def _convolution(inputs, outputs, kernel, activation, **options):
    layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation)


def _excitation(channels, gate):
    def excite(m, x):
        scales = m.gate(m.expand(m.reduce(x.mean((2, 3))).relu()))
        return x * scales[:, :, None, None].expand_as(x)

    return Function(excite, reduce=nn.Linear(channels, 8), expand=nn.Linear(8, channels), gate=gate)


def _classifier(*layers):
    return nn.Sequential(*layers, nn.AvgPool2d(2, 2), nn.Flatten(), nn.Linear(16 * 16, 10))


def squeeze_and_excitation():
    return _classifier(_convolution(1, 16, 3, nn.ReLU()), _excitation(16, nn.Sigmoid()))


def swish():
    return _classifier(_convolution(1, 16, 3, nn.SiLU()), _convolution(16, 16, 3, nn.SiLU(True)))


def mobilenet_v3():
    block = nn.Sequential(
        _convolution(16, 32, 1, nn.Hardswish(inplace=True)),
        _convolution(32, 32, 3, nn.Hardswish(inplace=True), groups=32),
        _excitation(32, nn.Hardsigmoid()),
        _convolution(32, 16, 1, nn.Identity()),
    )
    residual = Function(lambda m, x: m.block(x).add_(x), block=block)
    return _classifier(_convolution(1, 16, 3, nn.Hardswish()), residual)


def gated_convolutions():
    def forward(m, x):
        value, gate = m.second(F.glu(m.first(x.flatten(1, 2)), 1)).chunk(2, 1)
        return m.head((value.tanh() * gate.sigmoid()).flatten(1))

    return Function(
        forward,
        first=nn.Conv1d(8, 32, 3, padding="same"),
        second=nn.Conv1d(16, 32, 3, padding=2, dilation=2),
        head=nn.Linear(16 * 8, 10),
    )


def tanh_layers():
    hidden = nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(32, 10))


NETWORKS = (squeeze_and_excitation, swish, mobilenet_v3, gated_convolutions, tanh_layers)


def digits():
    """scikit-learn's: the images and labels to train on, and the 540 to score."""
    from sklearn.datasets import load_digits

    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    images = (images.float() / 16).reshape(-1, *SHAPE[1:])
    return [(images[rows], labels[rows]) for rows in (order[540:], order[:540])]


def train(model, images, labels, epochs=8):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(64):
            optimizer.zero_grad()
            F.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
    return model
