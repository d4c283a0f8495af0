"""What every test that exports a model needs."""

import logging

import pytest
import torch

# pytest attaches to loggers that do not propagate, and a handler on this one starts slow tracing.
logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(autouse=True)
def clean_surroundings(tmp_path, monkeypatch):
    # One thread, because the tests run in parallel and thread counts affect rounding.
    torch.set_num_threads(1)
    monkeypatch.chdir(tmp_path)
    for name in ("NEUTRON_COMPILER", "NEUTRON_KEEP_OLD_BYTES", "NEUTRON_LEGACY_DEPRECATION"):
        monkeypatch.delenv(name, raising=False)
