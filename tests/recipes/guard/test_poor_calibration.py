import pytest
import torch

from neutron_recipes import (
    CalibrationError,
    NeutronRecipeConfig,
    explain,
    export_model,
    lower_model,
)
from support import models
from support.models import VECTOR, build, samples
from support.programs import (
    PTQ_CPU,
    lower,
)

DATA = samples(VECTOR)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (torch.zeros(8, 16), "every value is 0"),
        (DATA[:1], "on a single sample"),
        (DATA[:1] * 3, "copies of a single sample"),
        (None, "random noise"),
        (DATA[:2], None),
    ],
)
def test_data_that_cannot_tell_the_ranges(data, said):
    findings = explain(lower(build(models.linear), PTQ_CPU, VECTOR, calibration_data=data)).findings
    messages = [each.message for each in findings if each.kind == "poor_calibration"]
    assert [said in message for message in messages] == ([True] if said else [])


@pytest.mark.parametrize("export", [export_model, lower_model])
def test_noise_has_to_be_asked_for(export):
    with pytest.raises(CalibrationError, match=r"no calibration data.*random_calibration=True"):
        export(build(models.linear), PTQ_CPU, NeutronRecipeConfig(VECTOR))
