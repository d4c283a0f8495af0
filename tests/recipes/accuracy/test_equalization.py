import copy

import pytest
import torch
from torch import nn

from neutron_recipes.quantization.equalization import equalize
from support import hard_cases
from support.models import Function, build
from support.quantizing import accuracy, quantized, sqnr


def conv(inputs=4, outputs=4, **options):
    return nn.Conv2d(inputs, outputs, 3, padding=1, **options)


def between(function):
    return lambda: Function(lambda self, x: function(self, self.a(x)), a=conv(), b=conv(), c=conv())


def chain(*makers):
    return lambda: nn.Sequential(*(make() for make in makers))


# Whether there is anything to equalize, and the model.
MODELS = {
    "grouped": (True, chain(conv, nn.LeakyReLU, lambda: conv(4, 8, groups=2))),
    "multiplier": (True, chain(conv, lambda: nn.PReLU(4), lambda: conv(4, 8, groups=4))),
    "bare norm": (True, chain(conv, lambda: nn.BatchNorm2d(4, affine=False), nn.ReLU, conv)),
    "flattened": (True, chain(conv, lambda: nn.MaxPool2d(2), nn.Flatten, lambda: nn.Linear(16, 3))),
    "two readers": (True, between(lambda self, y: self.b(y) + self.c(y.relu()))),
    "relu6": (True, chain(conv, nn.ReLU6, conv)),
    "last dimension": (True, chain(lambda: nn.Linear(4, 6), nn.ReLU, lambda: nn.Linear(6, 3))),
    "other dimension": (False, chain(conv, nn.ReLU, lambda: nn.Linear(4, 3))),
    "sigmoid": (False, chain(conv, nn.Sigmoid, conv)),
    "residual": (False, between(lambda self, y: self.b(y) + y)),
    "shared": (False, between(lambda self, y: self.b(self.b(y)))),
    "padded with ones": (False, chain(conv, lambda: nn.ConstantPad2d(1, 1.0), conv)),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_float_function_and_the_callers_model_stay(name):
    applies, factory = MODELS[name]
    model = build(factory).eval()
    with torch.no_grad():
        for tensor in list(model.parameters())[:2]:
            tensor[0] *= 30
            tensor[1] /= 30
    samples, before = torch.randn(8, 4, 4, 4), copy.deepcopy(model.state_dict())
    graph = torch.export.export(model, (samples,)).module(check_guards=False)
    factors = equalize(graph, lambda: [(samples,)])
    assert any(each.max() > 2 * each.min() for part in factors.values() for each in part) == applies
    torch.testing.assert_close(graph(samples), model(samples), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_it_wins_back_what_uneven_channels_lose_around_a_depthwise_layer():
    case = hard_cases.depthwise(hard_cases.patterns(test=100), steps=80, calibration=32)
    model, calibration, test = hard_cases.with_uneven_batch_norms(case)
    assert accuracy(quantized(model, calibration), *test) < 60
    mended = quantized(model, calibration, equalize=True)
    assert accuracy(mended, *test) >= accuracy(model, *test) - 1


def test_conv1d_with_a_dead_channel():
    model = build(chain(lambda: nn.Conv1d(2, 8, 3), nn.ReLU, lambda: nn.Conv1d(8, 4, 3)))
    with torch.no_grad():
        for tensor in (model[0].weight, model[0].bias):
            tensor[:2] *= 300
            tensor[7] = 0
        model[2].weight[:, :2] /= 300
    samples = torch.randn(16, 2, 12)
    assert sqnr(model, quantized(model, samples), samples) < 15
    assert sqnr(model, quantized(model, samples, equalize=True), samples) > 30
