import torch
from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.programs import (
    PTQ_CPU,
    QAT_CPU,
)


class TestCpuLayout(FaultTests):
    kind = "cpu_layout"
    recipe_types = (PTQ_CPU, QAT_CPU)
    wrong = {
        "cat": case(lambda m, x: torch.cat([m.a(x), x], 1), a=conv(), channels_last=True),
        "slice": case(lambda m, x: m.a(x)[:, :2], a=conv(), channels_last=True),
        "softmax": case(lambda m, x: m.a(x).softmax(1), a=conv(), channels_last=True),
        "number": case(lambda m, x: m.a(x) + 1, a=conv(), channels_last=True),
        "pad": case(
            lambda m, x: F.pad(m.a(x), (1, 1), value=1.0).flip(1), a=conv(), channels_last=True
        ),
    }
    sound = {
        "residual": case(
            lambda m, x: F.max_pool2d(m.a(x).relu() + x, 2).mean((2, 3)),
            a=conv(),
            channels_last=True,
        ),
    }
