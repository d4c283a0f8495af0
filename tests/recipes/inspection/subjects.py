"""The exports that the inspection tests share. Each is made once, when a test first needs it."""

import dataclasses
import functools
from typing import Any, NamedTuple

import torch
from torch import nn

from neutron_recipes import (
    Finding,
    ModelInputSpec,
    NeutronRecipeConfig,
    OutputError,
    create_report,
    export_model,
    lower_model,
    verify,
)
from support import models
from support.programs import PTQ

IMAGE = models.IMAGE
# Equal sizes, so that a wrong layout still has the right shape.
CUBE = (1, 8, 8, 8)
MARKUP = "<img src=x onerror=alert(1)>&amp;"


class Subject(NamedTuple):
    program: Any
    model: Any
    samples: list
    config: NeutronRecipeConfig


def make(model, shapes, *, input_spec=None, recipe_type=PTQ, export=lower_model, **options):
    samples = models.samples(*shapes, count=8)
    options.setdefault("calibration_data", samples)
    config = NeutronRecipeConfig(input_spec or shapes, **options)
    return Subject(export(model, recipe_type, config), model, samples, config)


class Residual(nn.Module):
    """Two partitions around an ELU, which has markup for a name."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8))
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU(inplace=True))
        self.gates = nn.ModuleDict({MARKUP: nn.ELU(inplace=True)})
        self.head = nn.Conv2d(8, 16, 3)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.branch(x)
        x = self.gates[MARKUP](x)
        return self.head(x)


@functools.cache
def residual():
    """A session, with a program for the board."""
    return make(models.build(Residual), [IMAGE], export=export_model)


@functools.cache
def residual_verification():
    program, model, samples, _ = residual()
    return verify(program, model, samples)


@functools.cache
def residual_report():
    program, _, _, config = residual()
    return create_report(program, PTQ, config, verification=residual_verification(), title=MARKUP)


class TwoLayouts(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 3, padding=1)
        self.linear = nn.Linear(16, 8)

    def forward(self, image, vector):
        return self.linear(vector), self.conv(image)


@functools.cache
def two_layouts():
    """A host program with int8 inputs and outputs, whose delegate takes NHWC beside a vector."""
    return make(
        models.build(TwoLayouts),
        [CUBE, models.VECTOR],
        compiler="host",
        remove_quant_io_ops=True,
        use_neutron_for_format_conversion=False,
    )


@functools.cache
def channels_last():
    model = models.build(models.conv).to(memory_format=torch.channels_last)
    spec = ModelInputSpec(IMAGE, dim_order=torch.channels_last)
    return make(model, [IMAGE], input_spec=spec, compiler="host")


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(models.VECTOR))

    def forward(self, x):
        total = self.total + x
        self.total.copy_(total)
        return {"total": total, "nothing": None}


@functools.cache
def two_methods():
    """No `forward`. `accumulate` has state, and `filter` a Conv1d, which is rewritten."""
    methods = {
        "accumulate": Accumulator(),
        "filter": models.build(lambda: nn.Sequential(nn.Conv1d(4, 8, 3))),
    }
    shapes = {"accumulate": models.VECTOR, "filter": (1, 4, 16)}
    samples = {name: models.samples(shape, count=8) for name, shape in shapes.items()}
    config = NeutronRecipeConfig(shapes, calibration_data=samples, remove_quant_io_ops=True)
    return Subject(lower_model(methods, PTQ, config), methods, samples, config)


def troubled_report():
    """`residual_report`, with a repair, a warning and an output of 3 dB put in."""
    report = residual_report()
    method = report.methods["forward"]
    findings = (
        Finding("mended", "head", "Repaired mended in head.", repaired=True),
        Finding("left", MARKUP, f"left in {MARKUP}.", repaired=False),
    )
    method = dataclasses.replace(
        method,
        explanation=dataclasses.replace(method.explanation, findings=findings),
        verification=dataclasses.replace(method.verification, outputs=(OutputError(3, 1, 0.1),)),
    )
    return dataclasses.replace(report, methods={"forward": method})
