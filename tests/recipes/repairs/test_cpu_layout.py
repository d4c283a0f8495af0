import torch
from torch import nn
from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.judging import program_sqnr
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
        "one_channel": case(
            lambda m, x: F.pixel_unshuffle(F.pixel_shuffle(m.a(x), 2), 2),
            a=conv(),
            channels_last=True,
        ),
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


def test_channels_last_weights_on_a_contiguous_input():
    wrong = case(
        lambda m, x: m.a(x),
        a=lambda: nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last),
    )
    assert program_sqnr(wrong.export(PTQ_CPU), wrong.build(), wrong.data) > 28
