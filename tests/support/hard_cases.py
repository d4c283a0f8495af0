"""Classifiers of 8x8 images that plain int8 ruins, each in another way."""

import copy
from typing import NamedTuple

import torch
from torch import nn

from neutron_recipes import NeutronRecipeConfig

SHAPE = (1, 1, 8, 8)


class Data(NamedTuple):
    training: tuple[torch.Tensor, torch.Tensor]
    test: tuple[torch.Tensor, torch.Tensor]


class Case(NamedTuple):
    model: nn.Module
    calibration: torch.Tensor
    test: tuple[torch.Tensor, torch.Tensor]

    def config(self, **options):
        return NeutronRecipeConfig(SHAPE, calibration_data=self.calibration, **options)


def patterns(training=512, test=200):
    """Ten fixed patterns under noise."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.rand(10, *SHAPE[1:], generator=generator)
    labels = torch.arange(training + test) % 10
    images = centres[labels] + 0.2 * torch.randn(len(labels), *SHAPE[1:], generator=generator)
    return Data((images[:training], labels[:training]), (images[training:], labels[training:]))


def trained(make_layers, data, steps):
    torch.manual_seed(0)
    model = nn.Sequential(*make_layers())
    images, labels = data.training
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(steps):
        rows = torch.randint(len(images), (32,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


def plain(data, steps, calibration=64):
    def layers():
        yield from (nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 16, 3, padding=1))
        yield from (nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(256, 10))

    return Case(trained(layers, data, steps), data.training[0][:calibration], data.test)


def depthwise(data, steps, calibration=64):
    def layers():
        for inputs, outputs, kernel, groups in ((1, 16, 3, 1), (16, 16, 3, 16), (16, 16, 1, 1)):
            yield nn.Conv2d(inputs, outputs, kernel, groups=groups, bias=False)
            yield from (nn.BatchNorm2d(outputs), nn.ReLU())
        yield from (nn.Flatten(), nn.Linear(256, 10))

    return Case(trained(layers, data, steps), data.training[0][:calibration], data.test)


def with_uneven_channels(case, first=0, second=2, ratio=500):
    """The same function, with one channel in four of layer `first` far larger than the others."""
    model = copy.deepcopy(case.model)
    writer, reader = model[first], model[second]
    factor = torch.ones(len(writer.weight))
    factor[::4] = ratio
    writer.weight *= factor.reshape(-1, *[1] * (writer.weight.dim() - 1))
    writer.bias *= factor
    reader.weight /= factor.reshape((-1, 1, 1, 1) if reader.groups > 1 else (1, -1, 1, 1))
    return case._replace(model=model)


def with_uneven_batch_norms(case):
    """For `depthwise`: on both sides of the depthwise layer."""
    return with_uneven_channels(with_uneven_channels(case, 1, 3), 4, 6)


def with_wild_value(case, value=1000.0):
    calibration = case.calibration.clone()
    calibration[5, 0, 3, 3] = value
    return case._replace(calibration=calibration)


def with_large_offset(case, size=1000):
    """Two rows of the input ride on a large offset, which the model takes off first."""
    model = copy.deepcopy(case.model)
    offset = torch.zeros(SHAPE[1:])
    offset[0, :2] = size
    model.insert(0, _Offset(offset))
    images, labels = case.test
    return Case(model, case.calibration + offset, (images + offset, labels))


class _Offset(nn.Module):
    def __init__(self, offset):
        super().__init__()
        self.register_buffer("offset", offset)

    def forward(self, images):
        return images - self.offset
