import torch
from torch.nn import functional as F

from support.faults import FaultTests, case, conv


class TestSharedRange(FaultTests):
    kind = "shared_range"
    wrong = {
        "sum": case(lambda m, x: m.a(x).relu().sum((2, 3)), a=conv()),
        "cat": case(lambda m, x: torch.cat([x.sigmoid(), m.a(x)], 1), a=conv()),
        "cancelling_sum": case(lambda m, x: m.a(x).sum(), a=conv(), on_cpu=1, in_qat=False),
        "exp": case(lambda m, x: (x - 6).exp()),
        "neg": case(lambda m, x: -x.sigmoid()),
        "maximum": case(lambda m, x: torch.maximum(x.sigmoid(), m.a(x)), a=conv(), scale=3),
        "pad": case(lambda m, x: F.pad(x.sigmoid(), (1, 1), value=3.0)),
    }
    sound = {
        "cat": case(lambda m, x: torch.cat([x, m.a(x)], 1), a=conv()),
        "mean": case(lambda m, x: x.relu().mean((2, 3))),
    }
