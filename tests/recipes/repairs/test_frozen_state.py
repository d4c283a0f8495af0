import pytest
import torch
from torch import nn

from support.faults import FaultTests, case, linear
from support.judging import kinds, program_sqnr
from support.models import VECTOR
from support.programs import (
    PTQ_CPU,
    QAT_CPU,
    session,
)


def decays(m, x):
    m.h.copy_(m.h.tanh() + m.fc(x))
    return m.h.relu()


def counts(m, x):
    m.h.add_(0.25)
    return m.fc(x) + m.h


def shifts(m, x):
    y = m.fc(x) + m.h
    m.h[:, :8] = y[:, 8:]
    return y


class TestFrozenState(FaultTests):
    kind = "frozen_state"
    recipe_types = (PTQ_CPU,)
    wrong = {
        "decay": case(decays, fc=linear(), h=lambda: nn.Buffer(torch.ones(VECTOR)), shape=VECTOR),
        "in_place": case(
            counts, fc=linear(), h=lambda: nn.Buffer(torch.ones(VECTOR)), shape=VECTOR
        ),
        "window": case(shifts, fc=linear(), h=lambda: nn.Buffer(torch.ones(VECTOR)), shape=VECTOR),
    }
    sound = {
        "constant": case(
            lambda m, x: m.fc(x) + 0.5 * m.h,
            fc=linear(),
            h=lambda: nn.Buffer(torch.ones(VECTOR)),
            shape=VECTOR,
        ),
    }


@pytest.mark.slow
def test_qat_follows_the_state_from_call_to_call():
    def fades(m, x):
        # It shrinks, so that the ranges of the first call hold for all.
        m.h.copy_(0.7 * m.h.abs())
        return m.h + x

    model = case(fades, h=lambda: nn.Buffer(torch.ones(VECTOR))).build()
    data = [(torch.zeros(VECTOR),)] * 4
    exported = session(model, QAT_CPU, VECTOR, train_fn=lambda graph: graph(*data[0]))
    assert "frozen_state" in kinds(exported, repaired=True)
    assert program_sqnr(exported, model, data) > 28
