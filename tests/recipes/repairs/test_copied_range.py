from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.programs import PTQ, QAT


def pooled(m, x):
    """Its values are smaller than the range that it shares with the convolution."""
    return F.avg_pool2d(m.a(x), 2, 2)


class TestCopiedRange(FaultTests):
    kind = "copied_range"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "contiguous": case(
            lambda m, x: m.b(pooled(m, x).permute(0, 3, 1, 2).contiguous()), a=conv(), b=conv()
        ),
        "then_view": case(
            lambda m, x: pooled(m, x).permute(0, 2, 3, 1).contiguous().view(1, -1).relu(), a=conv()
        ),
        "after_sigmoid": case(lambda m, x: m.b(x.sigmoid().clone()), b=conv()),
    }
    # In QAT the second observer sees rounded values, so the two ranges never agree.
    sound = {
        "same_values": case(lambda m, x: m.b(m.a(x).clone()), a=conv(), b=conv(), in_qat=False)
    }
