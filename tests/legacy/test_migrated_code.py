"""Programs give the same bytes before and after `neutron-migrate`."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import neutron_recipes  # noqa: F401 (loads the kernels that the old pipeline needs)
from neutron_migrate.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "old_export.py"
OLD_MODULE = "executorch.backends.nxp.tests.executorch_pipeline"

AWKWARD_PROGRAM = f"""
import sys
from pathlib import Path

import torch
import {OLD_MODULE} as pipeline
from {OLD_MODULE} import ModelInputSpec, to_quantized_edge_program as lower


def train(prepared):
    prepared(torch.randn(4, 16))


def export(use_qat, folder):
    torch.manual_seed(0)
    return pipeline.to_quantized_executorch_program(
        torch.nn.Linear(16, 8), (1, 16), None, use_qat, train, dataset_dir=folder
    ).buffer


programs = [export(True, None), export(False, "")]
torch.manual_seed(0)
# Both arguments draw random numbers, so their order matters.
edge = lower(
    get_calibration_inputs_fn=(lambda data: lambda specs: data)([(torch.randn(1, 16),)]),
    input_spec=[ModelInputSpec((1, 16))],
    model=torch.nn.Linear(16, 8),
    delegate_to_npu=False,
    remove_quant_io_ops=True,
)
Path(sys.argv[1]).write_bytes(b"".join([*programs, edge.to_executorch().buffer]))
"""

# ExecuTorch gives the layer before a sigmoid the sigmoid's range.
WRONG_PROGRAM = f"""
import sys
from pathlib import Path

import torch
from {OLD_MODULE} import to_quantized_executorch_program

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Sigmoid())
Path(sys.argv[1]).write_bytes(to_quantized_executorch_program(model, (1, 16)).buffer)
"""


def output_of(program, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(program), "out.pte"])
    runpy.run_path(str(program), run_name="__main__")
    output = Path("out.pte").read_bytes()
    Path("out.pte").unlink()
    return output


@pytest.mark.parametrize(
    "source",
    [EXAMPLE.read_text().replace("neutron_legacy", OLD_MODULE), AWKWARD_PROGRAM],
    ids=["example", "awkward"],
)
def test_same_bytes_after_migration(source, monkeypatch):
    program = Path("program.py")
    program.write_text(source)
    before = output_of(program, monkeypatch)
    subprocess.run([sys.executable, "-m", "neutron_migrate", program], check=True)
    assert "to_quantized" not in program.read_text()
    assert OLD_MODULE not in program.read_text()
    assert output_of(program, monkeypatch) == before


def test_keep_old_bytes_keeps_a_program_that_would_be_repaired(monkeypatch):
    program, outputs = Path("program.py"), {}
    for flag in ("--check", "--keep-old-bytes", "--to=recipes"):
        program.write_text(WRONG_PROGRAM)
        main([flag, str(program)])
        outputs[flag] = output_of(program, monkeypatch)
    assert outputs["--check"] == outputs["--keep-old-bytes"] != outputs["--to=recipes"]
