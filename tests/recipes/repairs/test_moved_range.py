import torch
from torch.nn import functional as F

from support.faults import FaultTests, case, conv, linear
from support.programs import PTQ, QAT


class TestMovedRange(FaultTests):
    kind = "moved_range"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "pad": case(lambda m, x: m.a(F.pad(x.tanh(), (1, 1))), a=conv()),
        "upsample": case(lambda m, x: F.interpolate(x.sigmoid(), scale_factor=2)),
        "reshape_and_cat": case(
            lambda m, x: torch.cat([x.sigmoid().flatten(1), x.abs().sigmoid().flatten(1)], 1)
        ),
    }
    sound = {
        "flatten": case(lambda m, x: m.fc(x.tanh().flatten(1)), fc=linear(), shape=(1, 4, 2, 2)),
    }
