import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from support.faults import FaultTests, case, conv, linear, norm
from support.models import VECTOR
from support.programs import PTQ, PTQ_CPU, QAT, QAT_CPU, lower


class TestStackedBatchNorm(FaultTests):
    kind = "stacked_batch_norm"
    recipe_types = (PTQ, PTQ_CPU)
    wrong = {
        "stem_and_block": case(
            lambda m, x: m.other(y := m.bn(m.a(x))).relu() + y,
            a=conv(bias=False),
            bn=norm(),
            other=norm(),
        ),
        "three": case(
            lambda m, x: m.bn(m.other(m.bn(m.a(x)))), a=conv(), bn=norm(), other=norm(affine=False)
        ),
        "transposed": case(
            lambda m, x: m.bn(m.bn(m.up(x))), up=lambda: nn.ConvTranspose2d(4, 4, 2, 2), bn=norm()
        ),
        "linear": case(
            lambda m, x: m.bn(m.bn(m.fc(x))),
            fc=linear(),
            bn=lambda: nn.BatchNorm1d(16),
            shape=(2, 16),
        ),
    }
    sound = {"apart": case(lambda m, x: m.bn(m.bn(m.a(x)).relu()), a=conv(), bn=norm())}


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


class TestQatSettings(FaultTests):
    kind = "qat_settings"
    recipe_types = (QAT, QAT_CPU)
    wrong = {
        "linear": case(
            lambda m, x: m.bn(m.fc(x)),
            fc=linear(),
            bn=lambda: nn.BatchNorm1d(16, eps=0.5),
            shape=(2, 16),
        ),
        "conv": case(lambda m, x: m.bn(m.a(x)), a=conv(), bn=norm(eps=0.5)),
        "lone": case(lambda m, x: m.bn(x), bn=norm(eps=0.5)),
    }
    sound = {
        "default": case(
            lambda m, x: m.bn(m.fc(x)), fc=linear(), bn=lambda: nn.BatchNorm1d(16), shape=(2, 16)
        ),
    }


@pytest.mark.parametrize(
    ("keep_old_bytes", "rate", "momentum"), [(False, 0.1, 0.9), (True, 0.5, 0.1)]
)
def test_what_training_sees(keep_old_bytes, rate, momentum):
    model = nn.Sequential(nn.BatchNorm1d(16, momentum=0.9), nn.Dropout(0.1))
    batch, zeros = torch.randn(512, 16) + 1, []

    def train(prepared):
        for mode in (prepared.train, prepared.eval):
            zeros.append(float((mode()(batch) == 0).float().mean()))

    lower(model, QAT_CPU, VECTOR, train_fn=train, keep_old_bytes=keep_old_bytes)
    assert zeros == [pytest.approx(rate, abs=0.04), pytest.approx(0, abs=0.04)]
    torch.testing.assert_close(model[0].running_mean, momentum * batch.mean(0), atol=0.01, rtol=0)
