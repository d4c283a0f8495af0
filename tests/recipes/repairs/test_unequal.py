import torch
from torch.nn import functional as F

from support.faults import FaultTests, case, conv, linear
from support.models import VECTOR
from support.programs import PTQ, QAT


class TestMovedRange(FaultTests):
    kind = "moved_range"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "max_pool": case(lambda m, x: m.a(F.max_pool2d(x.sigmoid(), 2)), a=conv()),
        "reflect": case(lambda m, x: m.a(F.pad(x.tanh(), (1, 1, 1, 1), "reflect")), a=conv()),
        "upsample": case(lambda m, x: F.interpolate(x.sigmoid(), scale_factor=2)),
        "reshape_and_cat": case(
            lambda m, x: torch.cat([x.sigmoid().flatten(1), x.abs().sigmoid().flatten(1)], 1)
        ),
    }
    sound = {
        "flatten": case(lambda m, x: m.fc(x.tanh().flatten(1)), fc=linear(), shape=(1, 4, 2, 2)),
        # The partitioner leaves these on the CPU, where scales may differ.
        "zeros": case(lambda m, x: m.a(F.pad(x.tanh(), (1, 1))), a=conv()),
        "dilated_pool": case(lambda m, x: F.max_pool2d(x.sigmoid(), 2, dilation=2)),
        "tripled": case(lambda m, x: F.interpolate(x.sigmoid(), scale_factor=3)),
    }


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
        "one_class": case(
            lambda m, x: torch.cat([x, y := m.b(x)], 2) + torch.cat([m.a(x), m.a(y)], 2),
            a=conv(),
            b=conv(),
        ),
    }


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
        "cast_and_reflect": case(
            lambda m, x: m.b(F.pad(pooled(m, x).float(), (1, 1, 1, 1), "reflect")),
            a=conv(),
            b=conv(),
        ),
        "after_sigmoid": case(lambda m, x: m.b(x.sigmoid().clone()), b=conv()),
    }
    # In QAT the second observer sees rounded values, so the two ranges never agree.
    sound = {
        "same_values": case(lambda m, x: m.b(m.a(x).clone()), a=conv(), b=conv(), in_qat=False),
        "then_pool": case(lambda m, x: m.b(F.max_pool2d(m.a(x).clone(), 2)), a=conv(), b=conv()),
    }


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
