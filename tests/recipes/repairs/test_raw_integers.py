import pytest
import torch
from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.judging import kinds, program_sqnr
from support.programs import PTQ_CPU, QAT_CPU


def beside(copy, other=torch.sin):
    return case(lambda m, x: (y := copy(x)).transpose(2, 3) + other(y))


class TestRawIntegers(FaultTests):
    kind = "raw_integers"
    recipe_types = (PTQ_CPU, QAT_CPU)
    wrong = {
        "another_user": beside(torch.clone),
        "pixel_shuffle": beside(lambda x: F.pixel_shuffle(x, 2)),
        "activation": case(
            lambda m, x: m.a(F.relu6(x.relu().clone().transpose(2, 3), inplace=True)), a=conv()
        ),
    }
    sound = {
        "permute": case(lambda m, x: m.a(m.a(x).transpose(2, 3)), a=conv(bias=False)),
        "cat": case(lambda m, x: torch.cat([x, m.a(x)], 1), a=conv()),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", TestRawIntegers.wrong)
def test_the_old_bytes_are_wrong(name):
    wrong = TestRawIntegers.wrong[name]
    exported = wrong.export(PTQ_CPU, keep_old_bytes=True)
    assert program_sqnr(exported, wrong.build(), wrong.data) < 15


@pytest.mark.slow
def test_an_operator_that_refuses_integers_leaves_no_bytes_to_keep():
    wrong = beside(torch.clone, F.elu)
    exported = wrong.export(PTQ_CPU, keep_old_bytes=True)
    assert kinds(exported, repaired=True) == {"raw_integers"}
    assert program_sqnr(exported, wrong.build(), wrong.data) > 28
