"""Where the old pipeline's bytes are a poor program, we give the same bytes and a warning."""

import pytest
from torch import nn

from support import models
from support.models import VECTOR, samples
from support.programs import PTQ_CPU, QAT_CPU, lower, pte, run
from support.reference import sgd_steps


@pytest.mark.parametrize(("scale", "is_clipped"), [(1.0, True), (0.1, False)])
def test_operands_that_mul_clips_are_reported(caplog, scale, is_clipped):
    model = nn.Sequential(models.Function(lambda self, x: (x * x, x.sigmoid(), x.tanh())))
    data = [(scale * x,) for (x,) in samples(VECTOR)]
    square, *_ = run(pte(model, PTQ_CPU, VECTOR, calibration_data=data), data[0])
    assert ((square - data[0][0] ** 2).abs().max() > 0.1) == is_clipped
    assert caplog.text.count("clips the rest") == is_clipped
    assert ("aten.mul.Tensor in '0' of method 'forward'" in caplog.text) == is_clipped


def test_settings_that_qat_loses_are_reported(caplog):
    model = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8, eps=1e-3), nn.Dropout(0.1))
    lower(model, QAT_CPU, VECTOR, train_fn=sgd_steps(None, (4, 16)))
    assert "eps=0.001 of BatchNorm in '1'" in caplog.text
    assert "not with its own p=0.1" in caplog.text
