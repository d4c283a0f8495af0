"""The sweep's oracle sees what one SQNR over a whole output hides, and lets harmless loss pass."""

import pytest
import torch
from numpy import s_

from support.oracle import measure

NOISE = torch.randn(48, 1, 8, generator=torch.Generator().manual_seed(0))


def scaled(*scales):
    return NOISE * torch.tensor(scales)


def rounded(values):
    step = (values.max().clamp(min=0) - values.min().clamp(max=0)) / 255
    return (values / step).round() * step


@pytest.mark.parametrize(
    ("values", "parts", "is_ruined"),
    [
        pytest.param(NOISE, (), False, id="like channels"),
        pytest.param(scaled(1, 1, 1, 1, 1, 1, 0, 0), (), False, id="dead channels"),
        pytest.param(scaled(1, 1, 1, 1, 1, 1, 1, 1e-3), (), False, id="small among like ones"),
        pytest.param(scaled(1, 1, 1, 1, 1, 1, 1, 1e-3), (s_[:, 7],), True, id="a small part"),
        pytest.param(scaled(1000, 1, 1, 1, 1, 1, 1, 1), (), True, id="one channel drowns all"),
        pytest.param(NOISE * 0.5 + 1013, (), True, id="on an offset"),
        pytest.param(NOISE * 0 + 1013, (), False, id="constant"),
    ],
)
def test_an_output_that_is_rounded_to_int8(values, parts, is_ruined):
    figures = measure([values], [rounded(values)], parts)
    assert figures.whole > 30
    assert figures.is_ruined == is_ruined


def test_every_output_counts():
    classes = NOISE.argmax(2)
    assert not measure([classes, NOISE], [classes, NOISE]).is_ruined
    assert measure([classes, NOISE], [classes.roll(1, 0), NOISE]).is_ruined
    assert measure([classes, NOISE], [classes, NOISE * torch.nan]).is_ruined
