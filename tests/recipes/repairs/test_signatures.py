import functools

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from support.faults import FaultTests, case, conv, linear, norm
from support.judging import program_sqnr
from support.models import VECTOR
from support.programs import PTQ, PTQ_CPU, QAT


class TestUnexpectedCall(FaultTests):
    kind = "unexpected_call"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "no_stride": case(lambda m, x: F.avg_pool2d(m.a(x), 2), a=conv()),
        "sigmoid_in_place": case(lambda m, x: m.a(x).sigmoid_(), a=conv()),
        "rrelu": case(lambda m, x: F.rrelu(m.a(x), 0.1, 0.5), a=conv()),
        "linear_plus_number": case(lambda m, x: m.fc(x) + 1.0, fc=linear(), shape=VECTOR),
        "bias_with_alpha": case(
            lambda m, x: torch.add(m.fc(x), m.bias, alpha=3),
            fc=linear(bias=False),
            bias=lambda: nn.Parameter(torch.randn(16)),
            shape=VECTOR,
        ),
        "twin_activations": case(
            lambda m, x: torch.cat([(y := m.a(x)).relu(), y.relu()], 1), a=conv()
        ),
        "activation_in_two_cats": case(
            lambda m, x: (
                torch.cat([y := m.a(x).relu(), m.b(x).relu()], 1) + torch.cat([m.c(x).relu(), y], 1)
            ),
            a=conv(),
            b=conv(),
            c=conv(),
        ),
        "mask_times_number": case(lambda m, x: m.a(x) + (x.abs() >= 0) * 0.5, a=conv(), on_cpu=2),
        "half_a_split": case(lambda m, x: m.a(x).split(2, 1)[1].relu(), a=conv()),
        "no_statistics": case(
            lambda m, x: m.bn(m.a(x)), a=conv(), bn=norm(track_running_stats=False), on_cpu=2
        ),
        **{
            f"transposed_in_{groups}_groups": case(
                lambda m, x: m.bn(m.up(x)),
                up=functools.partial(nn.ConvTranspose2d, 4, 4, 2, 2, groups=groups),
                bn=norm(),
                on_cpu=3,
            )
            for groups in (2, 4)
        },
    }
    sound = {
        "stride": case(lambda m, x: F.avg_pool2d(m.a(x), 2, 2), a=conv()),
        "transposed": case(
            lambda m, x: m.bn(m.up(x)), up=lambda: nn.ConvTranspose2d(4, 4, 2, 2), bn=norm()
        ),
        "two_layers_joined": case(
            lambda m, x: torch.cat([m.a(x).relu(), m.b(x).relu()], 1),
            a=conv(),
            b=conv(),
            in_qat=False,
        ),
        "whole_split": case(lambda m, x: torch.add(*m.a(x).split(2, 1)), a=conv()),
    }


@pytest.mark.slow
def test_qat_of_a_batch_norm_without_weights():
    wrong = case(lambda m, x: m.bn(m.a(x)), a=conv(), bn=norm(affine=False))
    TestUnexpectedCall().assert_right(wrong.export(QAT), wrong, QAT)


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
