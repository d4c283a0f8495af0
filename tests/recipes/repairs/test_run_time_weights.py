from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.programs import PTQ_CPU, QAT_CPU


class TestRunTimeWeights(FaultTests):
    kind = "run_time_weights"
    has_old_bytes = False
    # These run on ExecuTorch's own kernels.
    recipe_types = (PTQ_CPU, QAT_CPU)
    wrong = {"correlation": case(lambda m, x: F.conv2d(x, m.a(x)[:, :, :2, :2]), a=conv())}
    sound = {"of_constants": case(lambda m, x: F.conv2d(x, m.a.weight.abs()), a=conv())}
