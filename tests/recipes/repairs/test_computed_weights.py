import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from support.faults import FaultTests, case, conv, linear, norm
from support.programs import PTQ, PTQ_CPU


def pruned():
    # With a gradient, the masked weights could not be copied for the comparison.
    with torch.no_grad():
        return prune.l1_unstructured(conv()(), "weight", 0.5)


class TestComputedWeights(FaultTests):
    kind = "computed_weights"
    has_old_bytes = False
    recipe_types = (PTQ, PTQ_CPU)
    wrong = {
        "pruned": case(lambda m, x: m.bn(m.a(x)).relu(), a=pruned, bn=norm()),
        "weight_norm": case(
            lambda m, x: m.bn(m.fc(x)),
            fc=lambda: parametrizations.weight_norm(linear()()),
            bn=lambda: nn.BatchNorm1d(16),
            shape=(2, 16),
        ),
        "from_the_input": case(
            lambda m, x: m.bn(F.conv2d(x, x[:, :, :2, :2])), bn=lambda: nn.BatchNorm2d(1), on_cpu=3
        ),
    }
    sound = {"no_norm": case(lambda m, x: m.a(x).relu(), a=pruned)}
