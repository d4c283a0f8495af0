from torch.nn import functional as F

from support.faults import FaultTests, case, linear
from support.programs import PTQ, QAT


def two_branches(m, x):
    """The view of the first joins the partition of the second, which the CPU delays."""
    return m.fc(x.tanh().view(4, 16)) + m.other(F.elu(x.relu().view(4, 16)))


class TestUnequalScales(FaultTests):
    kind = "unequal_scales"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {"view": case(two_branches, fc=linear(), other=linear(), shape=(1, 64), on_cpu=2)}
    sound = {"alone": case(lambda m, x: m.fc(x.tanh().view(4, 16)), fc=linear(), shape=(1, 64))}
