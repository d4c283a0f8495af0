import pytest
import torch
from torch import nn
from torch.nn import functional as F

from neutron_recipes import Simulator
from support.faults import FaultTests, case, conv
from support.judging import float_outputs, kinds, program_sqnr, sqnr
from support.models import IMAGE, Function, samples
from support.programs import PTQ, PTQ_CPU, pte, session
from support.reference import old_pte


def resized(factor, mode="nearest", on_cpu=0, **options):
    def function(m, x):
        return F.interpolate(m.a(x), scale_factor=factor, mode=mode, **options)

    return case(function, a=conv(), shape=(1, 4, 7, 7), on_cpu=on_cpu)


class TestRoundedResize(FaultTests):
    kind = "rounded_resize"
    recipe_types = (PTQ,)
    wrong = {
        "bilinear": resized(2.1, "bilinear", on_cpu=1),
        "one_side": resized((2, 4.1), "bilinear", on_cpu=1),
        "nearest": resized(4.1, on_cpu=1),
    }
    sound = {
        "rounded_by_torch_too": resized(2.1),
        "whole": resized(2, "bilinear"),
        "recomputed": resized(2.1, "bilinear", recompute_scale_factor=True),
    }


class TestNearestFactor(FaultTests):
    kind = "nearest_factor"
    recipe_types = (PTQ_CPU,)
    wrong = {"doubled": resized(2.1), "kept": resized(1.1), "one_side": resized((2.1, 1.6))}
    sound = {"fraction": resized(1.6), "whole": resized(2)}


@pytest.mark.parametrize(
    ("offset", "is_repaired"), [(1013, True), pytest.param(1, False, marks=pytest.mark.slow)]
)
def test_a_group_norm_of_readings(offset, is_repaired):
    model = nn.Sequential(nn.GroupNorm(2, 4), nn.Conv2d(4, 4, 1))
    data = [(offset + 0.3 * x,) for (x,) in samples(IMAGE, count=24)]
    exported = session(model, PTQ_CPU, IMAGE, calibration_data=data[:16], keep_float=["0"])
    assert ("cancelled_variance" in kinds(exported, repaired=True)) == is_repaired
    assert program_sqnr(exported, model, data[16:]) > 30


def test_a_remainder_of_negative_integers():
    model = Function(lambda m, x: m.table((x.argmax(1) - 8) % 5), table=nn.Embedding(5, 8))
    data = [(each[None],) for each in torch.eye(16)]
    exported = session(model, PTQ_CPU, (1, 16), calibration_data=data[8:])
    assert "integer_remainder" in kinds(exported, repaired=True)
    assert program_sqnr(exported, model, data[:8]) > 30


def test_a_saved_program_with_circular_padding_runs():
    model, data = nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"), samples(IMAGE, count=24)
    # With a partition for the NPU, so that our own runner takes it, and not the runtime.
    simulator = Simulator(pte(model, PTQ, IMAGE, calibration_data=data[:16], compiler="host"))
    outputs = [simulator(*each)[0] for each in data[16:]]
    assert sqnr(float_outputs(model, data[16:]), outputs) > 30


def test_a_view_that_only_the_traced_layout_allows():
    head = case(
        lambda m, x: m.a(x).permute(0, 2, 3, 1).contiguous().view(1, -1, 2),
        a=conv(),
        channels_last=True,
    )
    model, data = head.build(), head.data
    exported = session(model, PTQ, head.spec, calibration_data=data[:12])
    assert program_sqnr(exported, model, data[12:]) > 30
    as_traced = {"get_calibration_inputs_fn": lambda _: data[:12]}
    assert exported.get_pte_buffer() == old_pte(model, PTQ, head.spec, **as_traced)
