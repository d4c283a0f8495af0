import torch
from torch import nn

from support.faults import FaultTests, case, linear
from support.models import VECTOR
from support.programs import (
    PTQ_CPU,
    QAT_CPU,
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
    recipe_types = (PTQ_CPU, QAT_CPU)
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
