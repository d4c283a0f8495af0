"""Whole runs of the command."""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.devtools import parse_etrecord
from torch import nn

from neutron_recipes import Simulator
from support import programs

DATA = "--input-shape 1,16 --calibration samples.npy -o out.pte"


def report():
    return json.loads(Path("report.json").read_text())


def test_an_export_that_passes_its_checks(command):
    status, out, err = command(
        f"nets.py:net {DATA} --require-npu --min-sqnr 30 --report report.json --report report.html"
    )
    written = Path("out.pte").read_bytes()
    assert status == 0
    model = sys.modules["nets"].net
    assert written == programs.pte(model, programs.PTQ, (1, 16), calibration_data="samples.npy")
    stages = ["Importing", "Loading", "Capturing", "Calibrating", "Quantizing", "Lowering"]
    assert [line.split()[0] for line in err.splitlines()] == [*stages, "Serializing", "Verifying"]
    assert out.splitlines()[-1] == (
        f"Wrote out.pte ({len(written):,} bytes, a program for the board)"
    )
    assert "top-1 agreement" in out
    fields = report()
    assert fields["pte"]["sha256"] == hashlib.sha256(written).hexdigest()
    assert [check["passed"] for check in fields["checks"]] == [True, True]
    assert (fields["options"]["model"], fields["options"]["post_prepare_passes"]) == (
        "nets.py:net",
        [],
    )
    assert fields["methods"]["forward"]["calibration_sample_count"] == 8
    assert "--min-sqnr passed" in Path("report.html").read_text(encoding="utf-8")
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_failed_checks_keep_the_old_program_and_write_the_report(command):
    Path("out.pte").write_text("old")
    np.save("real.npy", 16 * np.load("samples.npy"))
    status, out, err = command(
        "nets.py:Gated --input-shape 1,16 --random-calibration -o out.pte --compiler host "
        "--require-npu --min-sqnr 20 --verify-data real.npy --report report.json"
    )
    assert (status, Path("out.pte").read_text()) == (1, "old")
    assert re.search("warning: .* method 'forward'.* on random noise", err)
    assert re.search("Warning: .* method 'forward'.* on random noise", out)
    assert "CPU: sin: 1 operator (portable float)" in out
    assert "aten.sin.default (nets.py:16): no Neutron converter" in out
    assert "--require-npu failed: 1 operator stayed on the CPU." in out
    assert "--min-sqnr failed" in out
    assert re.search(r"warning: The program is far from the float model.* lost at \S+", err)
    assert out.splitlines()[-1].startswith("Did not write out.pte")
    assert [check["passed"] for check in report()["checks"]] == [False, False]


def test_a_pt2_file_for_the_cpu(command):
    model, sample = nn.Linear(16, 8), torch.from_numpy(np.load("samples.npy")[:1])
    torch.export.save(torch.export.export(model, (sample,)), "net.pt2")
    status, out, _ = command(
        "net.pt2 --calibration samples.npy -o out.pte --recipe int8-ptq-no-delegate --min-sqnr 30"
    )
    assert status == 0
    assert out.endswith("a program for the CPU alone)\n")
    (output,) = programs.run(Path("out.pte").read_bytes(), [sample])
    torch.testing.assert_close(output, model(sample), atol=0.05, rtol=0)


def test_a_host_program_with_profiling(command):
    status, out, _ = command(f"nets.py:net {DATA} --compiler host --explain --use-profiling")
    assert status == 0
    assert "output 0: SQNR" in out
    assert "160 bytes of weights" in out
    assert "a host program" in out.splitlines()[-1]
    assert parse_etrecord("out.etrecord").edge_dialect_program is not None


def test_a_verification_that_crashes_is_an_error(command, monkeypatch):
    def crash(*_):
        raise RuntimeError("node 0 failed to prepare")

    monkeypatch.setattr(Simulator, "__call__", crash)
    status, _, err = command(f"nets.py:net {DATA}")
    assert status == 2
    assert "node 0 failed to prepare" in err
    assert not Path("out.pte").exists()


def test_a_model_that_cannot_be_captured(command):
    Path("branching.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return x if x.sum() > 0 else -x\n"
    )
    quiet, verbose = (command(f"branching.py:Net {DATA} {flag}") for flag in ("", "--verbose"))
    assert (quiet.status, verbose.status) == (2, 2)
    message = quiet.err.partition("neutron-export: error: ")[2]
    assert "data-dependent" in message.lower()
    assert "branching.py:4" in message
    assert "--verbose" in message
    assert "GraphModule" not in quiet.err
    assert "Traceback" not in quiet.err
    assert "Traceback" in verbose.err
    assert not Path("out.pte").exists()


@pytest.mark.slow
def test_a_requested_check_that_cannot_be_made_is_an_error(command):
    Path("squares.py").write_text(
        "import nets\nclass Net(nets.Net):\n    def forward(self, x): return self.linear(x).pow(2)"
    )
    np.save("huge.npy", 1e30 * np.load("samples.npy"))
    status, _, err = command(f"squares.py:Net {DATA} --verify-data huge.npy")
    assert status == 2
    assert "The float model gives NaN or infinity" in err
    assert not Path("out.pte").exists()


def test_an_interruption(command):
    Path("slow.py").write_text("raise KeyboardInterrupt")
    status, _, err = command(f"slow.py:Net {DATA}")
    assert (status, err.splitlines()[-1]) == (130, "neutron-export: error: interrupted.")


def test_the_seed_decides_the_initial_weights(command):
    Path("peek.py").write_text("import torch\ndef net(): raise ValueError(torch.rand(1).item())")
    first, again, other = (command(f"peek.py:net {DATA} --seed {n}").err for n in (1, 1, 2))
    assert first == again != other


@pytest.mark.slow
def test_qat_trains_the_model_in_the_same_file(command):
    with open("nets.py", "a") as file:
        file.write(
            "optimizer = torch.optim.SGD(net.parameters(), 0.5)\n"
            "def train(prepared):\n"
            "    for _ in range(500):\n"
            "        optimizer.zero_grad()\n"
            "        (prepared(torch.randn(32, 16)) - 1).square().mean().backward()\n"
            "        optimizer.step()\n"
        )
    status, _, err = command(f"nets.py:net {DATA} --train-fn nets.py:train --report report.json")
    assert status == 0
    assert "Training ..." in err
    assert "serves to verify only" in err
    assert report()["recipe"] == "INT8_QAT_NEUTRON"
    assert report()["methods"]["forward"]["verification"]["outputs"][0]["max_error"] < 0.1
    torch.testing.assert_close(sys.modules["nets"].net.linear.bias, torch.ones(8), atol=0.1, rtol=0)


@pytest.mark.slow
def test_xnnpack_takes_what_is_left(command):
    status, out, _ = command(f"nets.py:Gated {DATA} --xnnpack --no-verify")
    assert status == 0
    assert b"XnnpackBackend" in Path("out.pte").read_bytes()
    assert "run by XnnpackBackend" in out
    assert "SQNR" not in out


@pytest.mark.slow
def test_the_installed_command_without_the_sdk_prints_no_noise():
    result = subprocess.run(
        [Path(sys.executable).with_name("neutron-export"), "nets.py:net", *DATA.split()],
        env=programs.python_environment(sdk_dir=None),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0
    others = [line for line in result.stderr.splitlines() if not line.endswith(" ...")]
    assert len(others) == 1
    assert others[0].startswith("warning: NXP's eIQ Neutron SDK")
    assert "a host program" in result.stdout.splitlines()[-1]
