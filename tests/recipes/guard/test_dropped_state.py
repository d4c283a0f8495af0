import copy

import pytest
import torch
from torch import nn

from neutron_recipes import ModelError
from neutron_recipes.inputs.dropped_state import dropped_state
from support.judging import kinds
from support.models import VECTOR, Function
from support.programs import PTQ_CPU, lower


def assigning(m, x):
    m.h = (m.a(x) + m.h).tanh()
    return m.h


def recurrent(m, x):
    y, m.h = m.gru(x, m.h)
    return y


def appending(m, x):
    m.history.append(x)
    return sum(m.history)


def counting(m, x):
    m.steps += 1
    return x / m.steps


def caching(m, x):
    if m.grid is None:
        m.grid = torch.arange(16.0)
    return x + m.grid


def showing(m, x):
    m.features = m.a(x)
    return m.features + m.h.add_(x)


def with_buffer(function):
    model = Function(function, a=nn.Linear(16, 16))
    model.register_buffer("h", torch.zeros(VECTOR))
    return model.eval()


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (with_buffer(assigning), ["h"]),
        (nn.Sequential(Function(assigning, a=nn.Linear(16, 16), h=torch.zeros(VECTOR))), ["0.h"]),
        (Function(recurrent, gru=nn.GRU(16, 8), h=None), ["h"]),
        (Function(appending, history=[]), ["history"]),
        (Function(counting, steps=0), ["steps"]),
        (Function(caching, grid=None), []),
        (with_buffer(showing), []),
        (nn.utils.spectral_norm(nn.Linear(16, 8)).eval(), []),
    ],
)
def test_state_is_told_from_what_is_only_kept(model, names):
    state, attributes = copy.deepcopy(model.state_dict()), dict(vars(model))
    assert dropped_state(model, [torch.randn(VECTOR)]) == names
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert vars(model).keys() == attributes.keys()
    assert all(value is attributes[name] for name, value in vars(model).items())
    assert getattr(model, "history", []) == []


def test_it_is_refused_unless_the_old_bytes_are_asked_for():
    with pytest.raises(ModelError, match=r"would lose its state.*self\.h\.copy_"):
        lower(with_buffer(assigning), PTQ_CPU, VECTOR)
    old = lower(with_buffer(assigning), PTQ_CPU, VECTOR, keep_old_bytes=True)
    assert "dropped_state" in kinds(old, repaired=False)
