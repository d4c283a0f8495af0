"""The public class, and its `preprocess`."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from neutron_recipes import (
    CalibrationError,
    ConfigError,
    ConfigTypeError,
    DataFiles,
    NeutronRecipeConfig,
    create_report,
    export_model,
    to_model_input_spec,
    verify,
)
from neutron_recipes.data import read_prepared_samples, read_samples
from support.data import assert_same, labels, read, rows, save, save_all
from support.programs import PTQ_CPU

X = torch.arange(12.0).reshape(4, 3)


def features(path):
    return X[int(path.read_text()) :][:2]


@pytest.fixture
def folder():
    return save_all({"d/a/0.mat": "0", "d/b/1.txt": "2", "d/README.md": "Notes"})


@pytest.mark.parametrize(
    "function",
    [
        features,
        lambda path: features(path).numpy(),
        lambda path: list(features(path)),
        lambda path: iter(features(path)),
    ],
)
def test_preprocess_makes_each_files_samples(folder, function):
    data = DataFiles(folder, preprocess=function)
    assert_same(rows(data, (1, 3)), X)
    assert labels(data, (1, 3)) == [0, 0, 1, 1]


def test_preprocess_may_skip_files_give_labels_and_feed_several_inputs(folder):
    data = DataFiles(folder, preprocess=lambda path: [] if path.stem == "0" else (X, X + 1, 7))
    assert_same(rows(data, [(1, 3), (1, 3)], index=1), X + 1)
    assert labels(data, [(1, 3), (1, 3)]) == [7] * 4


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda path: 1 / 0, r"failed on d/a/0\.mat: ZeroDivisionError"),
        (lambda path: (1 / each for each in [0]), r"failed on d/a/0\.mat: ZeroDivisionError"),
        (lambda path: None, r"returned None for d/a/0\.mat"),
        (lambda path: X.T, r"preprocess made of d/a/0\.mat has shape \(3, 4\)"),
    ],
)
def test_a_faulty_preprocess_is_named_with_its_file(folder, function, message):
    with pytest.raises(CalibrationError, match=message):
        read(DataFiles(folder, preprocess=function), (1, 3))


def test_an_option_that_does_nothing_is_reported(caplog):
    assert_same(rows(DataFiles(save("a.npy", X), mean=5), (1, 3)), X)
    assert "--mean (mean= of DataFiles) has no effect" in caplog.text


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"std": [1, 0]}, ConfigError),
        ({"mean": float("nan")}, ConfigError),
        ({"mean": "a"}, ConfigTypeError),
        ({"resize": "fit"}, ConfigError),
        ({"letterbox_fill": 114}, ConfigError),
        ({"separator": ";;"}, ConfigError),
        ({"decimal": ";"}, ConfigError),
        ({"header": "no"}, ConfigTypeError),
        ({"hop": 0}, ConfigError),
        ({"hop": 1.5}, ConfigTypeError),
        ({"columns": []}, ConfigError),
        ({"columns": [1]}, ConfigTypeError),
        ({"preprocess": "f.py:g"}, ConfigTypeError),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error, match=next(iter(options))):
        DataFiles("d", **options)


def test_it_pickles_and_copies():
    data = DataFiles("d", mean=np.array([1, 2]), columns=iter("ab"), preprocess=features)
    assert pickle.loads(pickle.dumps(data)) == copy.deepcopy(data) == data
    assert (data.mean, data.columns) == ((1, 2), ("a", "b"))


@pytest.mark.parametrize("as_given", [lambda x: x[None], lambda x: x[None].numpy(), lambda x: x])
def test_a_model_cannot_change_the_callers_samples(as_given):
    original, specs = X.clone(), to_model_input_spec((1, 3))
    data = [as_given(x) for x in original]
    prepared = read_prepared_samples(data, "", specs, (), lambda: True)
    for (tensor,) in (*read_samples(data, specs), *prepared):
        tensor -= 0.5
    assert_same(original, X)


def test_it_reaches_the_export_the_verification_and_the_report():
    torch.manual_seed(0)
    model, samples = nn.Linear(3, 8), torch.randn(16, 3)
    lines = [";".join(map(repr, [0.0, *row])).replace(".", ",") for row in samples.tolist()]
    data = DataFiles(save("log.csv", "\n".join(["Log", "n;a;b;c", *lines])), columns="A,B,C")
    configs = [NeutronRecipeConfig((1, 3), calibration_data=each) for each in (data, samples)]
    session, from_tensor = (export_model(model, PTQ_CPU, config) for config in configs)
    assert session.get_pte_buffer() == from_tensor.get_pte_buffer()
    assert verify(session, model, data, layer_samples=0).sqnr_db > 30
    report = json.loads(create_report(session, PTQ_CPU, configs[0]).to_json())
    source = report["options"]["calibration_data"]
    assert (source["path"], source["columns"]) == ("log.csv", ["A", "B", "C"])
    assert report["methods"]["forward"]["calibration_sample_count"] == 16
