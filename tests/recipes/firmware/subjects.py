"""Programs that the firmware tests share: stored ones, one export, and edited copies."""

import functools

import torch
from executorch.exir import to_edge
from torch import nn

from neutron_recipes import NeutronRecipeConfig, export_model
from neutron_recipes.upstream.pte import parse_pte, serialize_pte
from recipes.firmware.released import make
from support.programs import PTQ

CPU, HOST, INT8, DOUBLE = (
    make.FOLDER / f"{name}.pte" for name in ("cpu", "host", "int8", "double")
)
IMAGES = make.samples(make.IMAGE)
PAIRS = make.samples(make.IMAGE, make.VECTOR)


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full(make.VECTOR, 0.5))

    def forward(self, x):
        total = self.total + x
        self.total.copy_(total)
        return None, total


@functools.cache
def two_methods(compiler="host"):
    """A session with int8 inputs and outputs, its models and its samples. One method has state."""
    models = {"accumulate": Accumulator(), "classify": make.with_weights(nn.Linear(8, 8))}
    up = make.samples(make.VECTOR)[:4]
    samples = {"accumulate": [*up, *((-x,) for (x,) in reversed(up))], "classify": up}
    config = NeutronRecipeConfig(
        make.VECTOR, calibration_data=samples, remove_quant_io_ops=True, compiler=compiler
    )
    return export_model(models, PTQ, config), models, samples


def foreign(model, *example, **options):
    """The bytes of a float program that ExecuTorch has made without us."""
    return to_edge(torch.export.export(model, example, **options)).to_executorch().buffer


def edited(path, change):
    """The bytes of a program after `change` has been given its `exir.schema.Program`."""
    file = parse_pte(path.read_bytes())
    change(file.program)
    return serialize_pte(file)
