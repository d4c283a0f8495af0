import pytest
import torch
from torch.nn import functional as F

from neutron_recipes import Simulator
from support.faults import FaultTests, case, conv
from support.judging import kinds, sqnr
from support.programs import PTQ, QAT


class TestSharedDequantize(FaultTests):
    kind = "shared_dequantize"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "beside_the_cpu": case(
            lambda m, x: m.b(F.elu(x)) + m.a(x).add_(x).relu(), a=conv(), b=conv(), on_cpu=1
        ),
    }
    sound = {"residual": case(lambda m, x: m.a(x).add_(x).relu(), a=conv())}


@pytest.mark.slow
def test_the_other_user_is_an_output():
    def both(m, x):
        y = m.a(x).tanh_().tanh_()
        return y, m.b(y.clone())

    wrong = case(both, a=conv(), b=conv())
    exported, model = wrong.export(PTQ), wrong.build()
    assert "shared_dequantize" in kinds(exported, repaired=True)
    (x,) = wrong.data[0]
    with torch.no_grad():
        for expected, actual in zip(model(x), Simulator(exported)(x), strict=True):
            assert sqnr([expected], [actual]) > 28
