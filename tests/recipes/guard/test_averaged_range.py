import pytest

from support import models
from support.judging import kinds, program_sqnr
from support.models import IMAGE, build, samples
from support.programs import QAT_CPU, session


@pytest.mark.parametrize(("first_scale", "is_poor"), [(0.2, True), (1.5, False)])
def test_a_first_sample_that_is_smaller_than_the_rest(first_scale, is_poor):
    first, *rest = samples(IMAGE, count=8)
    model, data = build(models.conv), [(first_scale * first[0],), *rest]
    exported = session(model, QAT_CPU, IMAGE, calibration_data=data, accuracy_guard=False)
    assert ("averaged_range" in kinds(exported, repaired=False)) == is_poor
    assert (program_sqnr(exported, model, data) < 20) == is_poor
