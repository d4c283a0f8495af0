import torch
from torch import nn

from support.faults import FaultTests, case, conv, linear, norm
from support.models import VECTOR
from support.programs import PTQ, PTQ_CPU, QAT, QAT_CPU


def chained(m, x):
    y = m.a(x)
    return torch.cat([y.relu(), m.b(y).relu()], 1)


class TestFusedForAll(FaultTests):
    kind = "fused_for_all"
    recipe_types = (PTQ_CPU, PTQ, QAT, QAT_CPU)
    wrong = {
        "conv": case(chained, a=conv(), b=conv()),
        "linear": case(chained, a=linear(), b=linear(), shape=VECTOR),
        "folded": case(
            chained, a=lambda: nn.Sequential(conv()(), norm()()), b=conv(), in_qat=False
        ),
    }
    sound = {
        "one_user": case(
            lambda m, x: torch.cat([m.a(x).relu(), m.b(x).relu()], 1),
            a=conv(),
            b=conv(),
            in_qat=False,
        ),
        "no_cat": case(lambda m, x: (y := m.a(x)).relu() + m.b(y), a=conv(), b=conv()),
    }
