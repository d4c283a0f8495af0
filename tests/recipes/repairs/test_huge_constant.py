import torch
from torch import nn

from support.faults import FaultTests, case, linear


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
