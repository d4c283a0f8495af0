from torch import nn
from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.programs import PTQ, QAT


class TestPermutedOutput(FaultTests):
    kind = "permuted_output"
    recipe_types = (PTQ, QAT)
    wrong = {
        "before_the_cpu": case(
            lambda m, x: m.a(F.elu(y := m.b(x).transpose(2, 3))) + y, a=conv(), b=conv(), on_cpu=1
        ),
        "contiguous": case(
            lambda m, x: m.a(x.permute(0, 2, 3, 1).contiguous() - 1),
            a=lambda: nn.Conv2d(8, 4, 1),
            on_cpu=1,
        ),
    }
    sound = {
        "last": case(lambda m, x: m.a(x).permute(0, 2, 3, 1), a=conv()),
    }
