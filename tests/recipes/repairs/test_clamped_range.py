import torch
from torch.nn import functional as F

from support.faults import FaultTests, case, conv


class TestClampedRange(FaultTests):
    kind = "clamped_range"
    wrong = {
        "layer": case(lambda m, x: m.a(x).clamp(-0.5, 2), a=conv(), scale=15),
        "input": case(lambda m, x: F.hardtanh(x, 0.5, 2).flatten(1), scale=10),
        "pooled": case(lambda m, x: F.max_pool2d(x.clamp(-2, -0.5), 2), scale=10),
        "joined": case(lambda m, x: torch.cat([x.clamp(-0.1, 0.2), m.a(x)], 1), a=conv()),
        "another_user": case(lambda m, x: (y := m.a(x)).clamp(-0.1, 0.1) + y, a=conv()),
    }
    sound = {
        "wide": case(lambda m, x: m.a(x).clamp(-0.5, 2), a=conv()),
        "relu6": case(lambda m, x: m.a(x).clamp(0, 6), a=conv(), scale=30),
    }
