import pytest
import torch
from torch import nn

from neutron_recipes import (
    CalibrationError,
    ModelError,
)
from support import models
from support.judging import program_sqnr
from support.models import VECTOR, samples
from support.programs import (
    PTQ,
    QAT,
    lower,
    session,
)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("name", ["0.weight", "1.running_var"])
def test_a_bad_weight_is_refused_by_name(name, value):
    model = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8))
    model.state_dict()[name].view(-1)[3] = value
    with pytest.raises(ModelError, match=rf"'{name}' of method 'forward' holds NaN or infinity"):
        lower(model, PTQ, VECTOR)


@pytest.mark.parametrize("recipe_type", [PTQ, QAT])
def test_a_layer_that_gives_nan_is_named(recipe_type):
    model = nn.Sequential(nn.Linear(16, 8), models.Function(lambda self, x: x.log()))
    with pytest.raises(
        CalibrationError, match=r"'1' \(log at .*\) gives NaN or infinity .* sample 0"
    ):
        lower(model, recipe_type, VECTOR, calibration_data=samples(VECTOR))


def test_infinity_from_rounding_is_named_and_the_advice_holds():
    model = nn.Sequential(models.Function(lambda self, x: (x * x + 0.1).rsqrt()), nn.Linear(16, 8))
    # QAT without training takes its ranges from the first sample.
    data = [(scale * torch.arange(-8.0, 8)[None],) for scale in (2, 1.98)]
    with pytest.raises(CalibrationError, match=r"'0' \(rsqrt at .*\) .* once QAT rounds"):
        lower(model, QAT, VECTOR, calibration_data=data, accuracy_guard=False)
    exported = session(model, QAT, VECTOR, calibration_data=data, keep_float=["0"])
    assert program_sqnr(exported, model, data) > 25
