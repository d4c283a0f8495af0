"""Which arrays of a file or a folder are samples, and which are their labels."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from neutron_recipes import CalibrationError, DataFiles, describe_data
from support.data import assert_same, labelled, labels, read, rows, save, save_all

SHAPE = (1, 1, 4, 6)
X, OTHER = torch.randn(2, 5, 1, 4, 6, generator=torch.Generator().manual_seed(0)).unbind()
MASKS = (OTHER > 0).float()
LABELS = [2, 0, 1, 1, 0]
Y = torch.tensor(LABELS)
WORDS = ["walk", "run", "sit", "sit", "run"]


def appended(*arrays):
    with open("all.npy", "wb") as file:
        for array in arrays:
            np.save(file, array)
    return "all.npy"


def one_to_a_file(**others):
    return save_all(
        {f"d/s{i}.npy": x for i, x in enumerate(X)} | {f"d/{n}": others[n] for n in others}
    )


JUST_X = {
    "images and masks": lambda: save("a.npz", {"masks": OTHER, "images": X}),
    "statistics": lambda: save("a.npz", {"features": X, "mean": X[0], "X_std": X[1]}),
    "own name and targets": lambda: save("a.npz", {"mel": X, "seg_masks": OTHER, "min": X[0]}),
    "usual name first": lambda: save("a.npz", {"depth": OTHER, "trainImages": X}),
    "two splits": lambda: save("a.npz", {"x_train": X[:3], "y_train": OTHER, "x_test": X[3:]}),
    "numbered": lambda: save("a.npz", {f"sample_{i}": x for i, x in enumerate(X)}),
    "a lone y": lambda: save("a.npz", {"y": X, "sr": 16000}),
    "exact fit first": lambda: save("a.npz", {"a": OTHER[:, 0], "b": X}),
    "picked": lambda: DataFiles(save("a.npz", {"a": OTHER, "B": X}), arrays="b"),
    "picked by position": lambda: DataFiles(save("a.pt", (X, OTHER)), arrays="0"),
    "pt with masks": lambda: save("a.pt", (X, MASKS)),
    "pt with masks that lack the channel": lambda: save("a.pt", (X, OTHER[:, 0])),
    "pt with masks and labels": lambda: save("a.pt", [X, OTHER, Y]),
    "an array to a class": lambda: save("a.npz", {"class_0": X[:2], "class_1": X[2:]}),
    "pt of an array": lambda: save("a.pt", X.numpy()),
    "pt of batches": lambda: save("a.pt", X.split(2)),
    "pt with settings": lambda: save("a.pt", {"data": X, "root": Path("/"), "n": np.int64(5)}),
    "no channel axis": lambda: save("a.npy", X[:, 0]),
    "channel axis last": lambda: X.movedim(1, 3),
    "longdouble": lambda: save("a.npy", X.numpy().astype(np.longdouble)),
    "sparse": lambda: X.to_sparse(),
    "repeated np.save": lambda: appended(*X),
    "repeated np.save of batches": lambda: appended(*X.split(2)),
    "folder with notes": lambda: one_to_a_file(**{"README": "a", "a.md": "b", "info.json": "{}"}),
    "folder with statistics": lambda: one_to_a_file(**{"mean.npy": X[0], "s0_mask.npy": X[0]}),
    "folder with odd labels": lambda: one_to_a_file(**{"labels.npy": b"junk"}),
    "folder of images and masks": lambda: save_all({"d/images/a.npy": X, "d/masks/a.npy": OTHER}),
    "classes called x and y": lambda: save_all(
        {f"d/{name}/0.npy": x for name, x in zip("vwxyz", X, strict=True)}
    ),
    "raw files of any name": lambda: save_all(
        {f"d/{name}.bin": x for name, x in zip(["a", "mean", "target", "x", "y"], X, strict=True)}
    ),
}


@pytest.mark.parametrize("form", JUST_X)
def test_the_inputs_are_found_without_a_warning(form, caplog):
    assert_same(rows(JUST_X[form](), SHAPE), X)
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("name", "content", "names"),
    [("a.npz", {"left": X, "right": OTHER}, "left, right"), ("a.pt", (X, OTHER), "2 arrays")],
)
def test_arrays_that_could_each_be_samples_all_are_with_a_warning(name, content, names, caplog):
    assert_same(rows(save(name, content), SHAPE), torch.cat([X, OTHER]))
    assert names in caplog.text
    assert "--arrays" in caplog.text


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: (x, y),
        lambda x, y: (x.numpy(), y.double().numpy()),
        lambda x, y: save("a.pt", [x, y]),
        lambda x, y: save("a.npz", {"x": x, "y": y}),
        lambda x, y: DataLoader(TensorDataset(x, y), batch_size=5),
    ],
)
def test_labels_are_no_sample_when_there_are_as_many_as_features(form):
    square = X.flatten(1)[:, :5]
    assert_same(rows(form(square, Y), (1, 5)), square)
    assert labels(form(square, Y), (1, 5)) == LABELS


def test_numbered_files_that_are_left_out_for_their_names_are_reported(caplog):
    assert_same(rows(save_all({"d/noise_1.npy": X, "d/target_1.npy": OTHER}), SHAPE), X)
    assert "d/target_1.npy" in caplog.text


def test_a_parameters_name_beats_what_the_name_suggests():
    assert_same(rows(save("a.npz", {"images": OTHER, "mask": X}), SHAPE, ["mask"]), X)


@pytest.mark.parametrize(
    "data",
    [
        lambda: save("a.npz", {"ref": OTHER, "mic": X}),
        lambda: save("a.pt", {"labels": Y, "REF": OTHER, "mic": X}),
        lambda: [{"ref": ref, "mic": x} for x, ref in zip(X, OTHER, strict=True)],
        lambda: save_all({"d/0/ref.npy": OTHER, "d/0/speech.pt": X, "d/0/labels.npy": Y}),
        lambda: DataFiles(save("a.npz", {"b": OTHER, "a": X}), arrays=["a", "b"]),
    ],
)
def test_a_name_that_matches_goes_to_its_parameter(data, caplog):
    for index, expected in enumerate([X, OTHER]):
        assert_same(rows(data(), [SHAPE, SHAPE], ["audio", "ref"], index), expected)
    assert caplog.text == ""


def test_a_guess_at_the_order_of_inputs_is_reported(caplog):
    assert_same(rows(save("a.npz", {"b": X, "a": OTHER}), [SHAPE, SHAPE], ["p", "q"]), X)
    assert "taken from b, a, in this order" in caplog.text


LABELLED = {
    "loader": lambda: DataLoader(TensorDataset(X, Y), batch_size=2),
    "pairs": lambda: list(zip(X, LABELS, strict=True)),
    "pairs with words": lambda: list(zip(X, WORDS, strict=True)),
    "dicts": lambda: [{"pixel_values": x, "label": y} for x, y in zip(X, Y, strict=True)],
    "a tuple": lambda: (X, Y),
    "a collated list": lambda: [(list(X), LABELS)],
    "npz": lambda: save("a.npz", {"class_names": ["a"], "images": X, "labels": Y[:, None]}),
    "npz with words": lambda: save("a.npz", {"x": X, "y": np.array(WORDS, "S")}),
    "npz by position": lambda: save("a.npz", {"arr_0": X, "arr_1": Y.float()}),
    "npz splits": lambda: save(
        "a.npz", {"x_train": X[:3], "x_test": X[3:], "y_test": Y[3:], "y_train": Y[:3]}
    ),
    "pt pair": lambda: save("a.pt", [X, Y]),
    "pt dict": lambda: save("a.pt", {"images": X, "labels": Y}),
    "pt dict of lists": lambda: save("a.pt", {"images": list(X), "targets": LABELS}),
    "pt list and labels": lambda: save("a.pt", (list(X), LABELS)),
    "pt list and a tensor": lambda: save("a.pt", (list(X), Y)),
    "pt list, labels and names": lambda: save("a.pt", (list(X), LABELS, WORDS)),
    "pt splits": lambda: save("a.pt", {"train": (X[:3], Y[:3]), "test": {"x": X[3:], "y": Y[3:]}}),
    "np.save twice": lambda: appended(X, Y),
    "np.save in turns": lambda: appended(
        *(each for pair in zip(X, Y, strict=True) for each in pair)
    ),
    "labels.npy": lambda: one_to_a_file(**{"labels.npy": Y}),
    "x and y files": lambda: save_all({"d/X_test.npy": X, "d/y_test.npy": Y}),
    "labels.csv in order": lambda: one_to_a_file(**{"labels.csv": "label\n2\n0\n1\n1\n0\n"}),
    "labels.csv by name": lambda: one_to_a_file(
        **{"Labels.csv": "Set\nClass;File\nrun;S4.npy\nsit;s3.npy\nsit;s2\nrun;d/s1.npy\nwalk;s0"}
    ),
}


@pytest.mark.parametrize("form", LABELLED)
def test_labels_travel_with_their_samples(form):
    data = LABELLED[form]()
    assert_same(rows(data, SHAPE), X)
    assert labels(data, SHAPE) == LABELS


def test_labels_follow_regrouping_and_leave_out_the_repeats():
    samples = labelled(list(zip(X, WORDS, strict=True)), (2, *SHAPE[1:]))
    assert [each.labels.tolist() for each in samples] == [[2, 0], [1, 1], [0]]
    assert [each.row_count for each in samples] == [2, 2, 1]
    assert samples[0].classes == ("run", "sit", "walk")
    assert samples[0].labels.dtype == torch.int64


def test_labels_of_other_kinds():
    assert labelled(X, SHAPE)[0].labels is None
    assert labels(save("a.npz", {"images": X, "masks": MASKS}), SHAPE) == MASKS.tolist()
    files = {"d/0/a.npy": X[0], "d/0/label.npy": 7, "d/0/z.npy": X[1]}
    assert labels(save_all(files), [SHAPE, SHAPE]) == [7]


FAULTY_LABELS = {
    "has 5 samples, but 4 labels": lambda: (X, Y[:4]),
    r"a\.npz\['y'\] has 4 labels": lambda: save("a.npz", {"x": X, "y": Y[:4]}),
    r"too few labels: they run out in d/s4\.npy": lambda: one_to_a_file(**{"labels.npy": Y[:4]}),
    "has 5 more labels": lambda: one_to_a_file(**{"labels.npy": Y.repeat(2)}),
    r"no label for d/s1\.npy": lambda: one_to_a_file(**{"labels.csv": "s0.npy,1"}),
    "two orders": lambda: save_all({"d/2.npy": X[:2], "d/10.npy": X[2:], "d/labels.npy": Y}),
    "must be a number, a word": lambda: [(x, {"boxes": 1}) for x in X],
    "one-shot iterator": lambda: zip(X, WORDS, strict=True),
}


@pytest.mark.parametrize("message", FAULTY_LABELS)
def test_faulty_labels_stop_only_those_who_ask_for_labels(message):
    assert len(read(FAULTY_LABELS[message](), SHAPE)) == 5
    with pytest.raises(CalibrationError, match=message):
        labelled(FAULTY_LABELS[message](), SHAPE)


def saved_with(**options):
    torch.save(X, "a.pt", **options)
    return Path("a.pt")


def linked_to_itself():
    save("d/a.npy", X)
    Path("d/loop").symlink_to(".")
    return "d"


def huge_header():
    with open("a.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": True, "shape": (10**12, 1, 4, 6)}
        np.lib.format.write_array_header_1_0(file, header)
    return "a.npy"


REFUSED = {
    r"sample 1 of a\.pt has shape \(3, 3\)": lambda: save("a.pt", [(X[0],), (torch.ones(3, 3),)]),
    r"sample 1 of a\.pt has shape \(7,\)": lambda: save(
        "a.pt", [(X[0],), (torch.ones(7),), (X[1],)]
    ),
    r"sample 2 of a\.pt has shape \(1, 4, 5\)": lambda: save("a.pt", [*X[:2], X[2, ..., :5], X[3]]),
    r"sample 1 of a\.pt has shape \(1, 3, 6\)": lambda: save("a.pt", [X[0], X[1, :, :3]]),
    r"sample 1 of a\.pt has shape \(2, 2\)": lambda: save("a.pt", [X[0], torch.ones(2, 2)]),
    r"sample 1 of a\.pt .*NoneType": lambda: save("a.pt", [X[0], None]),
    r"sample 2 of a\.pt .*NoneType": lambda: save("a.pt", [(X[0], 1), (X[1], 1), None]),
    r"sample 3 of a\.pt .*NoneType": lambda: save("a.pt", ([*X[:3], None], LABELS[:4])),
    r"array 1 of all\.npy has shape": lambda: appended(X[0], X[1, :, :3], X[2]),
    r"\['images'\] has shape": lambda: save("a.npz", {"images": X[..., :2], "masks": X}),
    "only targets and statistics": lambda: save("a.npz", {"masks": X, "mean": X[0]}),
    "no array 'c'. It has a": lambda: DataFiles(save("a.npz", {"a": X}), arrays="c"),
    r"a\.pt is empty": lambda: save("a.pt", b""),
    r"a\.pt is cut short": lambda: save("a.pt", saved_with().read_bytes()[:-50]),
    r"a\.pt is cut short or damaged, or": lambda: save(
        "a.pt", saved_with(_use_new_zipfile_serialization=False).read_bytes()[:-50]
    ),
    "not written by torch.save": lambda: save("a.pt", "version https://git-lfs"),
    r"damaged, or was not written by torch\.save": lambda: save("a.pt", pickle.dumps([1], 2)),
    "pickle protocol 4": lambda: saved_with(pickle_protocol=4),
    "holds a torch.utils.data.dataset.TensorDataset": lambda: save("a.pt", TensorDataset(X)),
    r"a\.npy is cut short": huge_header,
    r"no calibration samples in d\. Skipped: a\.txt": lambda: save("d/a.txt", "1"),
    "link to a folder that holds it": linked_to_itself,
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(message):
    with pytest.raises(CalibrationError, match=message):
        read(REFUSED[message](), SHAPE)


def test_the_summary_names_the_array_and_what_was_skipped():
    save_all({"d/a.npz": {"x": np.full(SHAPE, 255.0), "y": 1}, "d/README.md": "a"})
    assert describe_data("d", SHAPE) == (
        "1 sample from 1 file, from 'x', values 255 to 255; not samples: README.md"
    )
