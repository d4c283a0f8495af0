"""The models of the programs in this folder, which release 0.1.0 wrote by running this file.

They show that stored programs still open, so do not write them again. `double.pte` is a board
program by its form only: the SDK's test double made it, and it holds no microcode.
"""

from pathlib import Path

import torch
from torch import nn

import support  # noqa: F401 (provides the SDK's double)
from neutron_recipes import ModelInputSpec, NeutronRecipeConfig, NXPRecipeType, export_model

FOLDER = Path(__file__).parent
IMAGE, VECTOR = (1, 8, 4, 4), (1, 8)


def wave(shape, phase):
    """Values that, unlike random ones, are the same in every release of torch."""
    steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return (steps.square() * 0.37 + phase * (steps + 1)).sin().float().reshape(shape)


def samples(*shapes):
    return [tuple(wave(shape, phase) for shape in shapes) for phase in range(8)]


def with_weights(model):
    for phase, parameter in enumerate(model.parameters()):
        parameter.data = wave(parameter.shape, phase + 0.5) / 4
    return model.eval()


def gated():
    """Two partitions around an ELU."""
    return with_weights(nn.Sequential(nn.Conv2d(8, 8, 1), nn.ELU(), nn.Conv2d(8, 8, 3)))


class TwoLayouts(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 1)
        self.linear = nn.Linear(8, 16)

    def forward(self, image, vector):
        return self.linear(vector), self.conv(image)


def two_layouts():
    return with_weights(TwoLayouts())


def write(name, model, recipe, spec, data, **options):
    config = NeutronRecipeConfig(spec, calibration_data=data, **options)
    session = export_model(model, NXPRecipeType[f"INT8_PTQ_{recipe}"], config)
    (FOLDER / f"{name}.pte").write_bytes(session.get_pte_buffer())


if __name__ == "__main__":
    write("cpu", gated(), "NO_DELEGATE", IMAGE, samples(IMAGE))
    write(
        "host",
        gated(),
        "NEUTRON",
        IMAGE,
        samples(IMAGE),
        compiler="host",
        use_neutron_for_format_conversion=False,
    )
    write(
        "int8",
        two_layouts().to(memory_format=torch.channels_last),
        "NEUTRON",
        [ModelInputSpec(IMAGE, dim_order=torch.channels_last), ModelInputSpec(VECTOR)],
        samples(IMAGE, VECTOR),
        compiler="host",
        remove_quant_io_ops=True,
    )
    write("double", gated(), "NEUTRON", IMAGE, samples(IMAGE), fetch_constants_to_sram=True)
