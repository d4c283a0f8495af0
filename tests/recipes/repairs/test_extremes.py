import torch
from torch import nn

from support.faults import FaultTests, case, conv, linear
from support.programs import PTQ


def mask(value):
    return lambda: nn.Buffer(torch.full((16, 16), value).triu(1))


class TestHugeConstant(FaultTests):
    kind = "huge_constant"
    wrong = {
        "added": case(
            lambda m, x: (m.fc(x) + m.mask).softmax(-1),
            fc=linear(),
            mask=mask(-1e9),
            shape=(16, 16),
        ),
        "infinite": case(
            lambda m, x: (m.fc(x) + m.mask).softmax(-1),
            fc=linear(),
            mask=mask(-torch.inf),
            shape=(16, 16),
        ),
        "subtracted": case(
            lambda m, x: (m.fc(x) - m.mask).softmax(-1), fc=linear(), mask=mask(1e4), shape=(16, 16)
        ),
        "computed": case(
            lambda m, x: (m.fc(x) + (x.abs() + m.mask > 100) * -1e4).softmax(-1),
            fc=linear(),
            shape=(16, 16),
            on_cpu=3,
            mask=mask(200.0),
        ),
        "filled": case(
            lambda m, x: m.fc(x).masked_fill(m.mask > 0, -1e9).softmax(-1),
            fc=linear(),
            mask=mask(1.0),
            shape=(16, 16),
            on_cpu=2,
        ),
    }
    sound = {
        "mild": case(
            lambda m, x: (m.fc(x) + m.mask).softmax(-1),
            fc=linear(),
            mask=mask(-10.0),
            shape=(16, 16),
        ),
    }


def test_wide_logits_are_no_mask(caplog):
    wide = case(lambda m, x: (m.fc(x) - 100 * x.abs()).softmax(-1), fc=linear(), shape=(16, 16))
    wide.quantize(PTQ)
    assert "huge_constant" not in caplog.text


def faint(layer):
    layer.weight.data *= 1e-4
    return layer


class TestTinyRange(FaultTests):
    kind = "tiny_range"
    wrong = {
        "input": case(lambda m, x: m.a(x), a=conv(bias=False), scale=1e-4),
        "inside": case(
            lambda m, x: m.b(m.a(x).relu()), a=lambda: faint(conv(bias=False)()), b=conv(bias=False)
        ),
    }
    sound = {
        "small": case(lambda m, x: m.a(x), a=conv(bias=False), scale=0.02),
    }
