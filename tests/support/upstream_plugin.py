"""A pytest plugin that runs a copy of ExecuTorch's Neutron tests in place of the installed ones."""

import os
import sys
from unittest import mock

import ai_edge_litert
import ai_edge_litert.interpreter
import executorch.backends.nxp
import pytest
import torch

from support import fixtures  # noqa: F401

torch.set_num_threads(1)
executorch.backends.nxp.__path__.insert(0, os.environ["NXP_TESTS_PARENT"])
# The tests look for LiteRT under its former name.
sys.modules["tflite_runtime"] = ai_edge_litert
sys.modules["tflite_runtime.interpreter"] = ai_edge_litert.interpreter
ai_edge_litert.interpreter.experimental = ai_edge_litert.interpreter
# Imported for debug pictures only, and needs a viewer that is not installed.
sys.modules["executorch.devtools.visualization.visualization_utils"] = mock.Mock()


def pytest_collection_modifyitems(items):
    """All cases take hours. `NXP_ONE_CASE_EACH=1` keeps the last case of each test function."""
    if os.environ.get("NXP_ONE_CASE_EACH"):
        items[:] = {item.nodeid.split("[")[0]: item for item in items}.values()


@pytest.fixture(autouse=True)
def without_simulator(monkeypatch):
    if simulation := sys.modules.get("executorch.backends.nxp.tests.nsys_testing"):
        monkeypatch.setattr(simulation, "assert_NSYS", lambda: pytest.skip("needs NXP's simulator"))
    torch.manual_seed(0)
