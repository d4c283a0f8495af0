"""The same samples give the same stream, and so the same bytes, whichever way they come."""

import io
import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, TensorDataset

from neutron_recipes import (
    CalibrationError,
    ModelInputSpec,
    PathNotFoundError,
    get_random_calibration_inputs,
    to_model_input_spec,
)
from neutron_recipes.data import read_samples
from neutron_recipes.quantization import feeding
from support import models
from support.data import read as read_as
from support.data import save, save_all
from support.models import VECTOR, build
from support.programs import PTQ, PTQ_CPU, QAT, lower, pte, standard_export

SHAPE = (1, 4, 6, 8)
X = torch.randn(5, *SHAPE[1:], generator=torch.Generator().manual_seed(0))
Y = torch.randn(5, 16, generator=torch.Generator().manual_seed(1))
LABELS = torch.arange(5)
TWO_INPUTS = [SHAPE, VECTOR]


def read(data, spec=SHAPE, names=()):
    return read_as(data, spec, names)


def folder(*endings):
    return save_all({f"d/{i}{endings[i % len(endings)]}": x.clone() for i, x in enumerate(X)})


def with_litter():
    litter = (".DS_Store", "Thumbs.db", "desktop.ini", "._0.bin", "__MACOSX/a", ".git/HEAD")
    save_all({f"d/{name}": b"litter" for name in litter})
    return folder(".bin")


def refilled_buffer():
    buffer = np.empty(SHAPE[1:], np.float32)
    for x in X:
        buffer[:] = x.numpy()
        yield buffer


ONE_INPUT_FORMS = {
    "tuples": lambda: [(x[None],) for x in X],
    "bare tensors": lambda: [x[None] for x in X],
    "no batch dimension": lambda: list(X),
    "arrays": lambda: [x.numpy() for x in X],
    "float64": lambda: [x[None].double().numpy() for x in X],
    "big-endian": lambda: X.numpy().astype(">f4"),
    "stacked tensor": lambda: X.clone().requires_grad_(),
    "stacked batches": lambda: X[:, None],
    "channels-last": lambda: [x[None].to(memory_format=torch.channels_last) for x in X],
    "generator": refilled_buffer,
    "dataset with labels": lambda: TensorDataset(X, LABELS),
    "loader with a short last batch": lambda: DataLoader(TensorDataset(X, LABELS), batch_size=2),
    "dicts": lambda: [{"label": 1, "x": x} for x in X],
    "npy": lambda: save("all.npy", X),
    "npy in Fortran order": lambda: save("all.npy", np.asfortranarray(X.numpy())),
    "npz with labels": lambda: Path(save("all.NPZ", {"labels": LABELS, "images": X})),
    "npz of samples": lambda: save("all.npz", {f"s{i}": x for i, x in enumerate(X)}),
    "opened npz": lambda: np.load(save("all.npz", {"x": X})),
    "pt": lambda: save("all.pt", X),
    "pt with labels": lambda: save("all.pt", (X, LABELS)),
    "pt list": lambda: save("all.pt", list(X)),
    "pt list of tuples": lambda: save("all.pt", [(x, 1) for x in X]),
    "raw folder": lambda: folder(".bin"),
    "mixed folder": lambda: Path(folder(".BIN", ".npy", ".Pt", ".NPY", "")),
    "desktop litter": with_litter,
    "class folders": lambda: save_all({f"d/{i // 3}/{i}.bin": x for i, x in enumerate(X)}),
}


def sample_folders(first, second):
    return save_all(
        {
            f"d/{i}/{name}": row[i].clone()
            for i in range(5)
            for name, row in ((first, X), (second, Y))
        }
    )


TWO_INPUT_FORMS = {
    "loader": lambda: DataLoader(TensorDataset(X, Y, LABELS), batch_size=3),
    "nested with labels": lambda: [((x, y), 0) for x, y in zip(X, Y, strict=True)],
    "npz in order": lambda: save("all.npz", {"a": X, "b": Y, "labels": LABELS}),
    "npz by name": lambda: save("all.npz", {"vector": Y, "image": X}),
    "raw sample folders": lambda: sample_folders("0.bin", "1.bin"),
    "npy sample folders": lambda: sample_folders("0.npy", "1.npy"),
    "mixed sample folders": lambda: sample_folders("0.npy", "1.pt"),
    "pt files": lambda: save_all({f"d/{i}.pt": (X[i].clone(), Y[i].clone()) for i in range(5)}),
}


def assert_stream(stream, *columns):
    assert len(stream) == len(columns[0])
    for index, sample in enumerate(stream):
        expected = tuple(column[index : index + 1] for column in columns)
        torch.testing.assert_close(sample, expected, rtol=0, atol=0)
        assert all(each.is_contiguous() and not each.requires_grad for each in sample)


@pytest.mark.parametrize("form", ONE_INPUT_FORMS)
def test_one_input(form):
    assert_stream(read(ONE_INPUT_FORMS[form](), names=["x"]), X)


@pytest.mark.parametrize("form", TWO_INPUT_FORMS)
def test_two_inputs(form):
    assert_stream(read(TWO_INPUT_FORMS[form](), TWO_INPUTS, ["image", "vector"]), X, Y)


def test_equal_streams_give_equal_bytes():
    forms = ("tuples", "loader with a short last batch", "mixed folder")
    programs = [
        pte(build(models.conv), PTQ, SHAPE, calibration_data=ONE_INPUT_FORMS[form]())
        for form in forms
    ]
    assert len(set(programs)) == 1
    assert pte(build(models.conv), PTQ, SHAPE, calibration_data=X[:2]) not in programs


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(batch=st.integers(1, 4), sizes=st.lists(st.integers(1, 5), min_size=1, max_size=5))
def test_regrouping_keeps_every_row_in_order_and_adds_no_new_value(batch, sizes):
    rows = torch.arange(sum(sizes) * 3.0).reshape(-1, 3)
    stream = read(rows.split(sizes), (batch, 3))
    assert all(sample[0].shape == (batch, 3) for sample in stream)
    fed = torch.cat([sample[0] for sample in stream])
    assert torch.equal(fed[: len(rows)], rows)
    assert torch.equal(fed.unique(dim=0), rows)


def test_inputs_without_a_common_batch_are_taken_whole():
    sample = (torch.ones(2, 3), torch.ones(5))
    torch.testing.assert_close(read([sample], [(2, 3), (5,)]), [sample])
    with pytest.raises(CalibrationError, match=r"shape \(10,\)"):
        read([torch.ones(10)], (5,))


def test_an_extra_file_in_a_sample_folder_is_reported(caplog):
    save("d/0/label.bin", b"1")
    assert_stream(read(sample_folders("0.bin", "1.bin"), TWO_INPUTS), X, Y)
    assert "not used: label.bin" in caplog.text


def test_integers_for_a_float_input_are_used_with_one_warning(caplog):
    assert_stream(read(np.ones((2, 16), np.uint8), VECTOR), torch.ones(2, 16))
    assert caplog.text.count("no scaling") == 1


class Unpicklable:
    def __reduce__(self):
        return os.mkdir, ("code_ran",)


def poisoned(value):
    data = X.double()
    data[3, 0, 0, 0] = value
    return data


def truncated(name, value):
    path = Path(save(name, value))
    path.write_bytes(path.read_bytes()[:-40])
    return path


REFUSED = {
    "no calibration samples in calibration_data": list,
    "no calibration samples in sample 0": lambda: X[:0],
    "no calibration samples in d": lambda: save("d/.DS_Store", b""),
    "one-shot iterator": lambda: iter([]),
    r"9\.bin has the wrong size: 1536 bytes.* 768": lambda: save("d/9.bin", X[0].double()),
    r"cat\.mat is an unknown kind.*--preprocess": lambda: save("d/cat.mat", X[0]),
    "sample 3 of calibration_data has NaN": lambda: list(poisoned(float("nan"))),
    r"sample 3 of all\.npy has NaN or infinity": lambda: save("all.npy", poisoned(1e300)),
    r"sample 0 .* \(6, 8, 4\).* transposed": lambda: list(X.permute(0, 2, 3, 1)),
    r"all\.npy has shape \(5, 6, 8, 4\).* transposed": lambda: save("all.npy", X.movedim(1, 3)),
    r"all\.npz\['y'\] has shape \(5, 16\)": lambda: save("all.npz", {"y": Y}),
    r"sample 0 .* got <class 'str'>": lambda: ["0.bin"],
    "got Tensor of torch.complex64": lambda: X.to(torch.complex64),
    "got ndarray of <U1": lambda: np.array(["a"]),
    r"\['image'\] has shape \(5, 16\)": lambda: [{"image": Y, "mask": X}],
    r"a\.pt is not a file of plain tensors": lambda: save("a.pt", Unpicklable()),
    r"a\.npy holds pickled objects": lambda: save("a.npy", np.full(SHAPE, Unpicklable())),
    r"a\.npy is not a NumPy array": lambda: save("a.npy", b"plain text, not an array"),
    r"a\.npy is cut short": lambda: truncated("a.npy", X),
    r"Cannot read a\.npz": lambda: truncated("a.npz", {"x": X}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(message):
    with pytest.raises(CalibrationError, match=message):
        read(REFUSED[message]())
    assert not Path("code_ran").exists()


REFUSED_FOR_TWO_INPUTS = {
    "has 1 of the 2 inputs": lambda: list(X),
    r"d/0 has 1 files, too few": lambda: save("d/0/0.bin", X[0]),
    r"0\.bin is one file, too few": lambda: folder(".bin"),
    "has 1 arrays, too few": lambda: save("all.npz", {"x": X}),
    r"different numbers of samples: \[4, 5\]": lambda: save("all.npz", {"x": X, "y": Y[:4]}),
}


@pytest.mark.parametrize("message", REFUSED_FOR_TWO_INPUTS)
def test_refused_for_two_inputs(message):
    with pytest.raises(CalibrationError, match=message):
        read(REFUSED_FOR_TWO_INPUTS[message](), TWO_INPUTS)


def test_fractions_for_an_integer_input_are_refused():
    with pytest.raises(CalibrationError, match="cannot hold"):
        read([torch.full(VECTOR, 0.5)], ModelInputSpec(VECTOR, torch.int64))


def test_a_bad_last_file_or_a_missing_path_is_refused_before_the_model_is_prepared():
    prepared = []
    save("d/9.bin", b"short")
    for data, error in ((folder(".bin"), CalibrationError), ("missing", PathNotFoundError)):
        with pytest.raises(error, match=r"9\.bin|missing"):
            lower(
                models.conv(),
                PTQ,
                SHAPE,
                calibration_data=data,
                post_prepare_passes=prepared.append,
            )
    assert prepared == []


def test_an_iterator_that_a_failed_export_began_is_refused():
    data = (x for x in poisoned(float("inf")))
    with pytest.raises(CalibrationError, match="sample 3"):
        lower(models.conv(), QAT, SHAPE, calibration_data=data)
    with pytest.raises(CalibrationError, match="an earlier export"):
        lower(models.conv(), PTQ, SHAPE, calibration_data=data)


def test_a_function_gets_the_specs_and_its_batches_are_split_for_a_fixed_batch_size():
    data, seen = torch.cat([x for (x,) in models.samples(models.IMAGE)]), []

    def batches(specs):
        seen.append(specs)
        return [(data,)]

    first, second = (
        pte(build(models.reshapes_by_batch), PTQ_CPU, models.IMAGE, **options)
        for options in ({"get_calibration_inputs_fn": batches}, {"calibration_data": data})
    )
    assert first == second
    assert seen == [(ModelInputSpec(models.IMAGE),)]


def test_poor_default_data_is_reported(caplog):
    lower(models.linear(), PTQ_CPU, VECTOR)
    assert "on random noise, so its accuracy will be poor" in caplog.text
    standard_export(models.linear(), [(torch.ones(VECTOR),)], PTQ_CPU, VECTOR)
    assert "on its one example input" in caplog.text


def test_random_samples_for_integer_and_boolean_inputs():
    dtypes = [torch.int64, torch.bool, torch.uint8]
    data = get_random_calibration_inputs([ModelInputSpec((1, 64), dtype) for dtype in dtypes])
    assert len(data) == 4
    assert [each.dtype for each in data[0]] == dtypes
    assert all(each.unique().tolist() == [0, 1] for each in data[0])


@pytest.mark.parametrize("name", ["all.npy", "all.npz"])
def test_a_stacked_file_is_never_in_memory_whole(name):
    data = np.zeros((200, 4096), np.float32)
    path = save(name, data if name == "all.npy" else {"x": data})
    tracemalloc.start()
    count = sum(1 for _ in read_samples(path, to_model_input_spec((1, 4096))))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 200
    assert peak < data.nbytes / 10


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(feeding, "PROGRESS_DELAY_SECONDS", 0)
    lower(models.linear(), PTQ_CPU, VECTOR, calibration_data=Y)
    assert ("Calibrating forward" in screen.getvalue()) == is_terminal
