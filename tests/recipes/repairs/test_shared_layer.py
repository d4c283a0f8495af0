import pytest
import torch
from torch import nn

from support.faults import FaultTests, case, conv, linear, norm
from support.judging import program_sqnr
from support.models import IMAGE
from support.programs import (
    QAT,
    session,
)
from support.reference import sgd_steps


class TestSharedLayer(FaultTests):
    kind = "shared_layer"
    wrong = {
        "two_inputs": case(
            lambda m, x: m.bn(m.a(x)) + m.bn(m.a(x.relu())), a=conv(bias=False), bn=norm()
        ),
        "two_norms": case(
            lambda m, x: m.bn(m.a(x)) + m.other(m.a(x.relu())), a=conv(), bn=norm(), other=norm()
        ),
        "linear": case(
            lambda m, x: m.fc(m.bn(m.fc(x))),
            fc=linear(),
            bn=lambda: nn.BatchNorm1d(16),
            shape=(2, 16),
        ),
    }
    sound = {
        "no_norm": case(lambda m, x: m.a(m.a(x).relu()), a=conv(bias=False)),
    }


@pytest.mark.slow
def test_training_keeps_the_calls_tied():
    wrong = TestSharedLayer.wrong["two_norms"]
    model = wrong.build()
    before = model.a.weight.clone()
    exported = session(model, QAT, IMAGE, train_fn=sgd_steps(None, (8, *IMAGE[1:]), steps=20))
    assert not torch.equal(model.a.weight, before)
    assert program_sqnr(exported, model, wrong.data) > 20
