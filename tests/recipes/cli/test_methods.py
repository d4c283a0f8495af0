"""Programs with several methods."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from neutron_export.arguments import parse_arguments
from neutron_export.model import load_methods
from neutron_export.options import make_config
from neutron_recipes import ModelError, describe_program, simulate

CODER = """\
from torch import nn


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(16, 8)
        self.decoder = nn.Linear(8, 16)

    def forward(self, x):
        return self.encoder(x)

    def score(self, x):
        return self(x).relu()


def parts():
    return dict(Coder().named_children())
"""
REST = "--input-shape 1,16 --calibration samples.npy -o out.pte"


@pytest.fixture(autouse=True)
def coder(project):
    Path("coder.py").write_text(CODER)


def load(line):
    return {each.name: each for each in load_methods(parse_arguments(line.split()))}


def test_a_python_method_and_a_submodule_with_their_own_shapes_and_data(command):
    generator = torch.Generator().manual_seed(0)
    shapes = {
        "encoder.weight": (8, 16),
        "encoder.bias": (8,),
        "decoder.weight": (16, 8),
        "decoder.bias": (16,),
    }
    weights = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    torch.save(weights, "coder.pt")
    samples = torch.from_numpy(np.load("samples.npy"))
    np.save("codes.npy", samples[:, :8])
    status, out, err = command(
        f"coder.py:Coder --weights coder.pt {REST} --method score --method decoder "
        "--input-shape 1,8 --calibration codes.npy --compiler host --require-npu --min-sqnr 30 "
        "--firmware firmware --report report.json"
    )
    assert status == 0, out + err
    assert set(describe_program("out.pte").methods) == {"score", "decoder"}
    linear = torch.nn.functional.linear
    expected = {
        "score": linear(samples[:1], weights["encoder.weight"], weights["encoder.bias"]).relu(),
        "decoder": linear(samples[:1, :8], weights["decoder.weight"], weights["decoder.bias"]),
    }
    for name, size in (("score", 16), ("decoder", 8)):
        (result,) = simulate("out.pte", [samples[:1, :size]], method=name)
        torch.testing.assert_close(result, expected[name], atol=0.2, rtol=0)
        assert f"--min-sqnr passed: in {name}," in out
        assert f"model_{name}_self_test(" in Path("firmware/model_self_test.h").read_text()
    report = json.loads(Path("report.json").read_text())
    assert set(report["file_sha256"]) == {"model", "weights", "calibration", "decoder.calibration"}
    assert len({each["weights_sha256"] for each in report["methods"].values()} - {None}) == 2


def test_a_dict_gives_all_of_its_models_or_those_that_are_named():
    assert list(load(f"coder.py:parts {REST}")) == ["encoder", "decoder"]
    (method,) = load(f"coder.py:parts {REST} --method decoder").values()
    assert (method.name, method.model.in_features) == ("decoder", 8)


def test_methods_with_models_and_weights_of_their_own():
    torch.save({"linear.weight": torch.ones(8, 16), "linear.bias": torch.ones(8)}, "ones.pt")
    methods = load(f"{REST} --method a=nets.py:net --weights ones.pt --method b=nets.py:net")
    assert [bool((each.model.linear.weight == 1).all()) for each in methods.values()] == [
        True,
        False,
    ]


def test_one_method_is_trained_and_another_calibrated():
    line = "coder.py:Coder --input-shape 1,16 -o out.pte --method forward --train-fn nets.py:build"
    arguments = parse_arguments(f"{line} --method score --calibration samples.npy".split())
    config = make_config(arguments, load_methods(arguments))
    assert arguments.recipe == "int8-qat-neutron"
    assert (config.train_fn["forward"].__name__, config.train_fn["score"]) == ("build", None)
    assert config.calibration_data["score"] == Path("samples.npy")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("coder.py:Coder --method scor", "It has forward, score, encoder, decoder"),
        ("coder.py:Coder --method train", "no method or submodule 'train'"),
        ("coder.py:parts --method forward", "It has encoder, decoder"),
    ],
)
def test_a_method_that_the_model_lacks(line, message):
    with pytest.raises(ModelError, match=message):
        load(f"{REST} {line}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"nets.py:net {REST} --method a/b", "'a/b' is not"),
        (f"{REST} --method a=gone.py:net", "'gone.py' does not exist"),
        (
            f"{REST} --method a=nets.py:net --method b",
            "method b: the following arguments are required",
        ),
        (f"nets.py:net --method a {REST} --method b", "method b: --input-shape is required"),
        (f"nets.py:net {REST} --method a --weights coder.py -o coder.py", "would overwrite"),
    ],
)
def test_usage_errors(command, line, message):
    status, _, err = command(line)
    assert status == 2
    assert message in err
