import torch
from torch import nn

from support.faults import FaultTests, case, linear
from support.judging import kinds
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


def test_wide_logits_are_no_mask():
    wide = case(lambda m, x: (m.fc(x) - 100 * x.abs()).softmax(-1), fc=linear(), shape=(16, 16))
    assert "huge_constant" not in kinds(wide.export(PTQ), repaired=True)
