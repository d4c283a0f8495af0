"""The guard and the judge, as the command shows them."""

import json
from pathlib import Path

import numpy as np
import pytest

MODEL = """\
import torch
from torch import nn


class Regressor(nn.Linear):
    def __init__(self):
        super().__init__(16, 3)

    def forward(self, x):
        return super().forward(x) * torch.tensor([1000.0, 1.0, 500.0])
"""
LINE = "own.py:Regressor --input-shape 1,16 --calibration rows.npy --min-sqnr 25 --compiler host"


@pytest.fixture(autouse=True)
def regressor(project):
    Path("own.py").write_text(MODEL)
    np.save("rows.npy", np.random.default_rng(0).normal(size=(64, 16)).astype("f4"))


def test_a_mend_is_in_the_summary_and_the_header_and_the_settings_repeat_it(command):
    status, out, err = command(
        f"{LINE} -o a.pte --remove-quant-io-ops --firmware board --save-config n.toml"
    )
    assert status == 0, err
    assert "Mended lost_signal" in out
    assert "Output 0 stays float despite remove_quant_io_ops" in out
    inputs, outputs = Path("board/model_info.h").read_text().split("MODEL_INPUT0_ZERO_POINT")
    assert "stays float" in outputs
    assert "stays float" not in inputs
    assert command("--config n.toml -o b.pte --unset firmware").status == 0
    assert Path("a.pte").read_bytes() == Path("b.pte").read_bytes()


def test_without_the_guard_a_ruined_channel_fails_the_gate_by_name(command):
    status, out, _ = command(f"{LINE} -o a.pte --no-accuracy-guard --report r.json --report r.html")
    assert (status, Path("a.pte").exists()) == (1, False)
    assert "--min-sqnr failed: channel 1 of dimension 1 of output 0 has" in out
    assert "dB in channel 1 of dimension 1" in Path("r.html").read_text()
    verification = json.loads(Path("r.json").read_text())["methods"]["forward"]["verification"]
    (output,) = verification["outputs"]
    assert output["sqnr_db"] > 35
    assert output["weakest_part"]["sqnr_db"] < 5
