from torch.nn import functional as F

from support.faults import FaultTests, case, conv, linear
from support.programs import PTQ, QAT


def two_branches(m, x):
    """The view of the first joins the partition of the second, which the CPU delays."""
    return m.fc(x.tanh().view(4, 16)) + m.other(F.elu(x.relu().view(4, 16)))


def pooled_after(step):
    """The pool shares its input's range only if the quantizer knows `step`."""
    return lambda m, x: m.b(F.max_pool2d(step(m.a(x)), 2))


def viewed_twice(m, x):
    """The pool's values are smaller than the range that it shares with the convolution."""
    y = F.avg_pool2d(m.a(x), 3, 1, 1).float()
    return m.b(y.view(1, -1).view(y.shape))


class TestUnequalScales(FaultTests):
    kind = "unequal_scales"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "view": case(two_branches, fc=linear(), other=linear(), shape=(1, 64), on_cpu=2),
        "max_pool": case(pooled_after(lambda y: y.float()), a=conv(), b=conv(), on_cpu=1),
        "two_views": case(viewed_twice, a=conv(), b=conv(), on_cpu=2),
    }
    sound = {
        "alone": case(lambda m, x: m.fc(x.tanh().view(4, 16)), fc=linear(), shape=(1, 64)),
        "max_pool": case(pooled_after(lambda y: y.relu()), a=conv(), b=conv()),
    }
