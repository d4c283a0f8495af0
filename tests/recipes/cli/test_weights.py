"""Checkpoints as training scripts write them."""

import argparse
import collections
import dataclasses
import datetime
import enum
import os
import sys
import types
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch
from torch import nn

from neutron_export.weights import load_weights
from neutron_recipes import ModelError


def network():
    model = nn.Sequential(collections.OrderedDict(fc=nn.Linear(4, 4), norm=nn.BatchNorm1d(4)))
    model.norm.running_mean.normal_()
    return model


STATE, EMA = network().state_dict(), network().state_dict()


def prefixed(prefix, state=STATE):
    return {prefix + name: value for name, value in state.items()}


def loaded(checkpoint, key=None, **options):
    torch.save(checkpoint, "w.pt", **options)
    model = network()
    load_weights(model, Path("w.pt"), key)
    return dict(model.state_dict())


@pytest.fixture
def script(monkeypatch):
    """A training script's own classes, which record it if loading calls them."""
    module = types.ModuleType("train")
    monkeypatch.setitem(sys.modules, "train", module)
    module.ran = []
    spy = {"__module__": "train", "__setstate__": lambda *_: module.ran.append("code")}
    module.Config = dataclasses.make_dataclass("Config", ["rate"], namespace=spy)
    module.Config.__module__ = "train"
    module.Settings = type("Settings", (dict,), spy)
    module.Mode = enum.Enum("Mode", "FAST", module="train")
    return module


OPTIMIZER = {"state": {0: {"exp_avg": torch.ones(4)}}, "param_groups": [{"lr": 0.1}]}
SETTINGS = {
    "args": argparse.Namespace(out=Path("runs"), data=PureWindowsPath("C:/d"), lr=np.float32(1)),
    "best": np.float64(0.9),
    "history": np.arange(3),
    "random": np.random.RandomState(0).get_state(),
    "when": datetime.datetime(2024, 1, 2),
    "losses": collections.defaultdict(list, train=[1.0]),
    "epochs": range(3),
}
CHECKPOINTS = {
    "compiled": prefixed("_orig_mod."),
    "compiled and parallel": {"model": prefixed("module._orig_mod.")},
    "compiled in part": {name.replace("fc.", "fc._orig_mod."): STATE[name] for name in STATE},
    "Lightning": {"state_dict": prefixed("model."), "optimizer_states": [OPTIMIZER]},
    "net": {"net": STATE, "acc": 91.0},
    "model_state": {"optimizer": OPTIMIZER, "model_state": STATE},
    "nested": {"state": {"generator": STATE}},
    "a tuple": (STATE, OPTIMIZER, 3),
    "beside an epoch": {**STATE, "epoch": 3},
    "averaged": {"n_averaged": torch.tensor(3), **prefixed("module.")},
    "torchvision": {"model": STATE, "optimizer": OPTIMIZER, **SETTINGS},
}


@pytest.mark.parametrize("form", CHECKPOINTS)
def test_checkpoints(form, caplog):
    torch.testing.assert_close(loaded(CHECKPOINTS[form]), dict(STATE))
    assert caplog.text == ""


def test_torchs_older_format():
    state = loaded(CHECKPOINTS["torchvision"], _use_new_zipfile_serialization=False)
    torch.testing.assert_close(state, dict(STATE))


def test_the_scripts_own_objects_are_left_out_and_never_run(script):
    allowed = set(torch.serialization.get_safe_globals())
    extras = [script.Config(1), script.Settings(a=1), script.Mode.FAST]
    torch.testing.assert_close(loaded({"model": STATE, "hparams": extras}), dict(STATE))
    assert script.ran == []
    assert set(torch.serialization.get_safe_globals()) == allowed


@pytest.mark.parametrize("call", [(os.mkdir, ("ran",)), (exec, ("open('ran', 'w')",))])
def test_a_call_beside_good_weights_is_refused(call):
    class Calls:
        def __reduce__(self):
            return call

    with pytest.raises(ModelError, match="pickled code is never loaded"):
        loaded({"model": STATE, "extra": Calls()})
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("checkpoint", "taken", "other"),
    [
        ({"model_ema": prefixed("module.", EMA), "model": STATE}, "model", "model_ema"),
        ({"ema": EMA, "net": STATE}, "net", "ema"),
        (
            {"state_dict": prefixed("ema.", EMA) | prefixed("net.")},
            "state_dict.net",
            "state_dict.ema",
        ),
    ],
)
def test_of_several_sets_one_is_named_and_another_can_be_chosen(checkpoint, taken, other, caplog):
    torch.testing.assert_close(loaded(checkpoint, other), dict(EMA))
    assert caplog.text == ""
    torch.testing.assert_close(loaded(checkpoint), dict(STATE))
    assert f"Took {taken!r}; choose {other!r} with --weights-key" in caplog.text


def test_tensors_outside_the_prefix_are_named(caplog):
    loaded({"state_dict": prefixed("model.") | {"loss.weight": torch.ones(2)}})
    assert "left out loss.weight" in caplog.text


@pytest.mark.parametrize(
    ("checkpoint", "key", "message"),
    [
        ({"net": STATE}, "ema", "no weights under 'ema'. It has them under 'net'"),
        (prefixed("model.") | {"model.head": torch.ones(1)}, None, 'Unexpected key.*"head"'),
        ({"net": STATE | {"fc.bias": torch.ones(5)}}, None, "size mismatch for fc.bias"),
        (network(), None, "pickled torch.nn.modules.container.Sequential and no state dict"),
        ({"model": network()}, None, "pickled code is never loaded"),
    ],
)
def test_refused(checkpoint, key, message):
    with pytest.raises(ModelError, match=message):
        loaded(checkpoint, key)
