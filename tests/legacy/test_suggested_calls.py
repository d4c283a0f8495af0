"""The call that the codemod suggests for a hand-written flow runs, and gives a right program."""

import json
from pathlib import Path
from types import SimpleNamespace

import executorch.backends.nxp
import pytest
import torch

import neutron_recipes
from neutron_migrate.cli import main
from support.judging import program_sqnr

EXAMPLE = Path(executorch.backends.nxp.__path__[0], "../../examples/nxp/aot_neutron_compile.py")

SETUP = """
import torch
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner
from executorch.backends.nxp.nxp_backend import generate_neutron_compile_spec
from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.ReLU()).eval()
pixels = torch.rand(16, 16) * 255
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(pixels, pixels))
example = (pixels[:1] / 255,)
chip = NeutronTargetSpec("imxrt700")

def fit(model, epochs):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for _ in range(epochs):
        model(pixels / 255).square().mean().backward()
        optimizer.step()
"""
PTQ = """
prepared = prepare_pt2e(torch.export.export(net, example).module(), NeutronQuantizer(chip))
for x, _ in loader:
    x = x / 255
    prepared(x)
"""
QAT = """
graph = torch.export.export(net, example).module()
prepared = prepare_qat_pt2e(graph, NeutronQuantizer(chip, is_qat=True))
fit(prepared, epochs=2)
"""
LOWERING = """
program = torch.export.export(convert_pt2e(prepared), example)
partitioner = NeutronPartitioner(generate_neutron_compile_spec("imxrt700"), chip)
to_edge_transform_and_lower(program, partitioner=[partitioner])
"""


def suggestions(code, capsys):
    Path("flow.py").write_text(code)
    assert main(["--format=json", "flow.py"]) == 0
    assert Path("flow.py").read_text() == code
    return [note["message"].split("`")[-2] for note in json.loads(capsys.readouterr().out)["notes"]]


@pytest.mark.parametrize("quantization", [PTQ, QAT], ids=["ptq", "qat"])
def test_a_tutorials_flow(quantization, capsys):
    [call] = suggestions(SETUP + quantization + LOWERING, capsys)
    names = dict(vars(neutron_recipes))
    exec(SETUP, names)
    session = eval(call, names)
    assert neutron_recipes.explain(session).partitions
    assert program_sqnr(session, names["net"], [(x / 255,) for x, _ in names["loader"]]) > 25


def test_nxps_example_in_the_wheel(capsys):
    *qat, ptq = suggestions(EXAMPLE.read_text(), capsys)
    assert len(qat) == 2
    assert all("use_qat=True" in call and "train_fn=lambda module: " in call for call in qat)

    # The example's own models download their data, so its variables are given a small one.
    torch.manual_seed(0)
    model = torch.nn.Conv2d(4, 8, 3).eval().to(memory_format=torch.channels_last)
    data = [(torch.randn(1, 4, 8, 8).to(memory_format=torch.channels_last),) for _ in range(4)]
    flags = (
        "dump_kernel_selection_code",
        "fetch_constants_to_sram",
        "remove_quant_io_ops",
        "use_profiling",
    )
    args = SimpleNamespace(
        delegate=True,
        target="imxrt700",
        operators_not_to_delegate=[],
        **dict.fromkeys(flags, False),
    )
    names = {"args": args, "model": model, "example_inputs": data[0], "calibration_inputs": data}
    session = eval(ptq, {**vars(neutron_recipes), "torch": torch, **names})
    assert program_sqnr(session, model, data) > 30
