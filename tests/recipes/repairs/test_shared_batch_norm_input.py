import pytest
from torch import nn

from support.faults import FaultTests, case, conv, linear, norm
from support.judging import program_sqnr
from support.programs import (
    PTQ,
    PTQ_CPU,
    QAT,
)


class TestSharedBatchNormInput(FaultTests):
    kind = "shared_batch_norm_input"
    recipe_types = (PTQ, PTQ_CPU)
    wrong = {
        "conv": case(lambda m, x: m.bn(y := m.a(x)) + y, a=conv(), bn=norm()),
        "linear": case(
            lambda m, x: m.bn(y := m.fc(x)) + y,
            fc=linear(),
            bn=lambda: nn.BatchNorm1d(16),
            shape=(2, 16),
        ),
        "two_norms": case(
            lambda m, x: m.bn(y := m.a(x)) + m.other(y), a=conv(), bn=norm(), other=norm()
        ),
    }
    sound = {
        "residual": case(lambda m, x: m.bn(m.a(x)) + x, a=conv(), bn=norm()),
    }


@pytest.mark.slow
def test_qat_does_not_have_it():
    wrong = TestSharedBatchNormInput.wrong["conv"]
    assert program_sqnr(wrong.export(QAT), wrong.build(), wrong.data[:1]) > 28
