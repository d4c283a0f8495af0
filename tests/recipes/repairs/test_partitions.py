import pytest
import torch
from torch.nn import functional as F

from neutron_recipes import Simulator
from support.faults import FaultTests, case, conv, linear
from support.judging import kinds, program_sqnr, sqnr
from support.models import VECTOR
from support.programs import PTQ, PTQ_CPU, QAT, QAT_CPU


class TestExcludedPermute(FaultTests):
    kind = "excluded_permute"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "linear": case(
            lambda m, x: m.fc(x),
            fc=linear(),
            shape=VECTOR,
            options={"operators_not_to_delegate": ["aten::permute"]},
        ),
        "beside": case(
            lambda m, x: m.fc(x.permute(1, 0)),
            fc=linear(),
            shape=(16, 16),
            on_cpu=1,
            options={"operators_not_to_delegate": ["aten::permute"]},
        ),
    }
    sound = {
        "no_linear": case(
            lambda m, x: m.a(x).permute(0, 3, 1, 2),
            a=conv(),
            options={"operators_not_to_delegate": ["aten::permute"]},
        ),
    }


SMALL = (1, 4, 2, 2)


def classifier(activation):
    return lambda m, x: m.fc(activation(F.max_pool2d(m.a(x), 3, 1, 1)).flatten(1))


def with_its_copy(m, x):
    y = (m.a(x) + x).sigmoid_()
    return y + y.clone()


class TestCarriedAlong(FaultTests):
    kind = "carried_along"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "relu6": case(
            classifier(lambda y: F.relu6(y, inplace=True)),
            a=conv(),
            fc=linear(),
            shape=SMALL,
            on_cpu=2,
        ),
        "sigmoid": case(with_its_copy, a=conv(), on_cpu=2),
        "two_users": case(
            lambda m, x: (y := m.a(x).flatten(2).unflatten(2, (8, 8))).transpose(2, 3) + y,
            a=conv(),
            on_cpu=2,
        ),
        "pixel_shuffle": case(lambda m, x: F.pixel_shuffle(m.a(x), 2).relu(), a=conv(), on_cpu=4),
    }
    sound = {"relu": case(classifier(lambda y: y.relu_()), a=conv(), fc=linear(), shape=SMALL)}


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


def beside(copy, other=torch.sin):
    return case(lambda m, x: (y := copy(x)).transpose(2, 3) + other(y))


class TestRawIntegers(FaultTests):
    kind = "raw_integers"
    recipe_types = (PTQ_CPU, QAT_CPU)
    most_wrong_db = 15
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
def test_an_operator_that_refuses_integers_leaves_no_bytes_to_keep():
    wrong = beside(torch.clone, F.elu)
    exported = wrong.export(PTQ_CPU, keep_old_bytes=True)
    assert kinds(exported, repaired=True) == {"raw_integers"}
    assert program_sqnr(exported, wrong.build(), wrong.data) > 28


@pytest.mark.slow
def test_a_quantization_that_refuses_integers_leaves_no_bytes_to_keep():
    wrong = TestCarriedAlong.wrong["two_users"]
    assert program_sqnr(wrong.export(PTQ, keep_old_bytes=True), wrong.build(), wrong.data) > 28
