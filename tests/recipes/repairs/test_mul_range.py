import pytest
import torch

from support import models
from support.faults import FaultTests, case, conv
from support.judging import kinds, program_sqnr
from support.models import IMAGE, VECTOR, build, samples
from support.programs import (
    PTQ,
    QAT,
    lower,
    session,
)
from support.reference import old_pte


class TestMulRange(FaultTests):
    kind = "mul_range"
    wrong = {
        "excite": case(
            lambda m, x: x * m.a(x.mean((2, 3), keepdim=True)).sigmoid().view(1, 4, 1, 1), a=conv()
        ),
        "swish": case(lambda m, x: x * x.sigmoid()),
        "number": case(lambda m, x: m.a(x) * 3.0, a=conv()),
        "standardize": case(lambda m, x: m.a((x - 0.3) / 0.2), a=conv()),
        "small": case(lambda m, x: x * x * 1e4, scale=0.01),
    }
    sound = {
        "in_range": case(lambda m, x: x * x, scale=0.1),
        "exact_number": case(lambda m, x: x * 0.125, scale=0.1),
    }


def test_qat_repairs_it_before_training():
    wrong = TestMulRange.wrong["number"]
    model = wrong.build()
    exported = session(model, QAT, IMAGE, train_fn=lambda graph: [graph(*x) for x in wrong.data])
    assert kinds(exported, repaired=True) == {"mul_range"}
    assert program_sqnr(exported, model, wrong.data[:1]) > 28


def test_a_sample_that_comes_too_late_for_the_repair_is_reported():
    model = models.Function(lambda self, x: x * x)
    data = [(0.1 * x,) for (x,) in samples(VECTOR, count=256)] + samples(VECTOR)
    assert "mul_range" in kinds(lower(model, PTQ, VECTOR, calibration_data=data), repaired=False)


@pytest.mark.slow
def test_looking_at_random_samples_early_changes_no_bytes():
    def generate(specs):
        return ((0.1 * torch.randn(specs[0].shape),) for _ in range(3))

    def model():
        return models.Function(lambda self, x: self.body(x * x), body=models.linear_bn())

    expected = old_pte(build(model), QAT, (2, 16), get_calibration_inputs_fn=generate)
    exported = session(
        build(model), QAT, (2, 16), get_calibration_inputs_fn=generate, keep_old_bytes=True
    )
    assert exported.get_pte_buffer() == expected
