from torch import nn
from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.programs import PTQ, QAT


class TestPermuteFormat(FaultTests):
    kind = "permute_format"
    recipe_types = (PTQ, QAT)
    wrong = {
        "before_the_cpu": case(
            lambda m, x: m.a(F.elu(y := m.b(x).transpose(2, 3))) + y, a=conv(), b=conv(), on_cpu=1
        ),
        "mean": case(
            lambda m, x: (y := m.a(x).transpose(1, 3)).mean((2, 3)) + m.b(y).amax((2, 3)),
            a=conv(),
            b=lambda: nn.Conv2d(8, 8, 1),
            shape=(1, 4, 8, 8),
        ),
        "kept_mean": case(
            lambda m, x: m.a((y := x.transpose(2, 3)) - y.mean((2, 3), keepdim=True)), a=conv()
        ),
    }
    sound = {
        "between": case(lambda m, x: m.b(m.a(x).transpose(2, 3)), a=conv(), b=conv()),
        "last": case(lambda m, x: m.a(x).permute(0, 2, 3, 1), a=conv()),
    }
