import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from neutron_export.cli import main

MODELS = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 8)

    def forward(self, x):
        return self.linear(x)


class Gated(Net):
    def forward(self, x):
        return self.linear(x).sin()


def build():
    return Net()


def broken():
    raise KeyError("no such layer")


net = Net()
number = 3
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def project(clean_surroundings, monkeypatch):
    """A working directory with `nets.py` and `samples.npy`."""
    Path("nets.py").write_text(MODELS)
    np.save("samples.npy", np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32))
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = str(Path.cwd())
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(folder):
            del sys.modules[name]


@pytest.fixture
def command(capsys):
    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run
