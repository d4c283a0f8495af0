from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.programs import PTQ, QAT


class TestSharedDequantize(FaultTests):
    kind = "shared_dequantize"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "beside_the_cpu": case(
            lambda m, x: m.b(F.elu(x)) + m.a(x).add_(x).relu(), a=conv(), b=conv(), on_cpu=1
        ),
    }
    sound = {"residual": case(lambda m, x: m.a(x).add_(x).relu(), a=conv())}
