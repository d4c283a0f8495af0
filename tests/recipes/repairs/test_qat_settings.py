import pytest
import torch
from torch import nn

from support.faults import FaultTests, case, conv, linear, norm
from support.models import VECTOR
from support.programs import (
    QAT,
    QAT_CPU,
    lower,
)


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
