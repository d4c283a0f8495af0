"""What every test that exports a model needs."""

import pytest
import torch


@pytest.fixture(autouse=True)
def clean_surroundings(tmp_path, monkeypatch):
    # One thread, because the tests run in parallel and thread counts affect rounding.
    torch.set_num_threads(1)
    monkeypatch.chdir(tmp_path)
    for name in ("NEUTRON_COMPILER", "NEUTRON_LEGACY_DEPRECATION"):
        monkeypatch.delenv(name, raising=False)
