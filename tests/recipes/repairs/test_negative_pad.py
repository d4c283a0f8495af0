import pytest
from torch import nn
from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.judging import program_sqnr
from support.programs import PTQ, PTQ_CPU, QAT


class TestNegativePad(FaultTests):
    kind = "negative_pad"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "both_ways": case(lambda m, x: m.a(F.pad(m.a(x), (-1, 2, 1, -2))), a=conv(bias=False)),
        "reflect": case(lambda m, x: F.pad(m.a(x), (-6, 3, 1, -2), "reflect"), a=conv()),
        "causal": case(
            lambda m, x: F.pad(m.a(x), (0, -2)).relu(),
            a=lambda: nn.Conv1d(4, 4, 3, padding=2),
            shape=(1, 4, 16),
        ),
    }
    sound = {
        "positive": case(lambda m, x: F.pad(m.a(x), (0, 2)), a=conv()),
        "replicate": case(lambda m, x: F.pad(m.a(x), (-1, 2, 0, 0), "replicate"), a=conv()),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", TestNegativePad.wrong)
def test_it_runs_on_the_cpu_too(name):
    wrong = TestNegativePad.wrong[name]
    assert program_sqnr(wrong.export(PTQ_CPU), wrong.build(), wrong.data) > 28
