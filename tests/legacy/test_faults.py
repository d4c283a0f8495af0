"""The drop-in gives right programs, and the old bytes with a warning only when asked."""

import torch
from torch import nn

import neutron_legacy
from neutron_recipes import simulate
from support import models
from support.judging import sqnr
from support.models import IMAGE, VECTOR, build, samples
from support.reference import edge_bytes, old


def test_a_program_that_the_old_pipeline_gets_wrong_is_right():
    def forward(self, x):
        return self.fc(x).sigmoid() * 5 + 1013

    model = build(lambda: models.Function(forward, fc=nn.Linear(16, 4))).requires_grad_(False)
    *data, held_out = samples(VECTOR, count=65)
    edge = neutron_legacy.to_quantized_edge_program(model, VECTOR, None, lambda _: data)
    torch.testing.assert_close(*simulate(edge, held_out), model(*held_out), atol=0.05, rtol=0)


def test_the_old_bytes_come_with_a_warning_for_each_kind(caplog, monkeypatch):
    monkeypatch.setenv("NEUTRON_KEEP_OLD_BYTES", "1")

    def factory():
        gate = nn.Sequential(nn.Linear(16, 16), nn.Sigmoid())
        return models.Function(lambda self, x: x * self.gate(x), gate=gate)

    options = {"get_calibration_inputs_fn": lambda _: samples(VECTOR)}
    theirs, ours = (
        edge_bytes(module.to_quantized_edge_program(build(factory), VECTOR, **options))
        for module in (old, neutron_legacy)
    )
    assert ours == theirs
    for said in (
        "fused_sigmoid in 'gate.1'",
        "mul_range in mul at",
        "lost_signal",
        "NEUTRON_KEEP_OLD_BYTES",
    ):
        assert said in caplog.text
    assert "Repaired" not in caplog.text


def test_what_had_no_valid_program_is_repaired():
    model = build(
        lambda: models.Function(
            lambda self, x: self.conv(y := torch.max_pool2d(x, 2)) + y, conv=nn.Conv2d(4, 4, 1)
        )
    )
    data = samples(IMAGE)
    edge = neutron_legacy.to_quantized_edge_program(model, IMAGE, None, lambda _: data)
    assert sqnr([model(*data[0]).detach()], simulate(edge, data[0])) > 30
