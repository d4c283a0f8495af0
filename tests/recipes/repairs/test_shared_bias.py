from torch.nn import functional as F

from support.faults import FaultTests, case, conv, linear
from support.models import VECTOR
from support.programs import (
    PTQ,
    QAT,
)


class TestSharedBias(FaultTests):
    kind = "shared_bias"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "around_pads": case(lambda m, x: m.a(F.pad(m.a(F.pad(x, (1, 1))), (1, 1))), a=conv()),
        "linear": case(lambda m, x: m.fc(m.fc(x).relu()), fc=linear(), shape=VECTOR),
    }
    sound = {
        "one_range": case(lambda m, x: m.a(x[..., :4]) + m.a(x[..., 4:]), a=conv()),
    }
