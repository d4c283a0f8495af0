"""`labels.csv` beside the samples, in the forms that people write it in."""

import pytest
import torch

from neutron_recipes import CalibrationError, DataFiles
from support.data import labelled, labels, read, save, save_all

SHAPE = (1, 2)
LABELS = [1, 0, 2, 1]


def folder(text, names="abcd"):
    save_all({f"d/{name}.npy": torch.ones(2) for name in names})
    return save("d/labels.csv", text.replace(" / ", "\n"))


FORMS = {
    "plain": "file,label / d.npy,1 / c.npy,2 / b.npy,0 / a.npy,1",
    "one-hot": "filename,cat,dog,fox / a.npy,0,1,0 / b.npy,1,0,0 / d.npy,0,1,0 / c.npy,0,0,1",
    "one-hot in order": "class_0;class_1;class_2 / 0,0;1,0;0,0 / 1;0;0 / 0;0;1 / 0;1;0",
    "one-hot from NumPy": "0e+00 1e+00 0e+00 / 1e+00 0 0 / 0 0 1.0 / 0 1 0",
    "a split": "file,species,split / a,dog,train / b,cat,train / c,fox,val / d,dog,Train",
    "name and number": "file,class_name,class_id / a,ant,1 / b,wasp,0 / c,bee,2 / d,ant,1",
    "number and name": "label_idx,label,file / 1,ant,a / 0,wasp,b / 2,bee,c / 1,ant,d",
    "other endings": "file,label / d.JPG,1 / c.jpg,2 / b.jpg,0 / a.jpg,1",
    "labels first": "1,d.npy / 0,b.npy / 2,c.npy / 1,a.npy",
    "spaces": "d.npy 1 / c.npy 2 / b.npy 0 / a.npy 1",
    "spaces and words": "d.npy dog / c.npy fox / b.npy cat / a.npy dog",
    "an index": ",file,species / 0,d.npy,dog / 1,c.npy,fox / 2,b.npy,cat / 3,a.npy,dog",
    "pandas' header": "0,1 / d.npy,1 / c.npy,2 / b.npy,0 / a.npy,1",
    "Windows' paths": r"Pets, 2; /  / Path;Class / C:\x\d\D.npy;1 / .\c.npy;2 / d\b;0 / a;1 / ;",
    "a row twice": "a,1 / b,0 / c,2 / d,1 / a,1",
    "in order": "1 / 0 / 2 / 1",
    "in order, named": "Pets / species / 1 / 0 / 2 / 1",
    "in order, counted": "id,label / 1,dog / 2,cat / 3,fox / 4,dog",
    "in order, with spaces": "Pets / label / great dane / fox terrier / pug / Great  Dane",
    "two spellings": "a,caf\xe9 / b,bar / c,pub / d,cafe\u0301",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    assert labels(folder(FORMS[form]), SHAPE) == LABELS


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("0123", "id,label / 3,1 / 2,2 / 1,0 / 0,1"),
        ("0123", "label,id / 1,3 / 2,2 / 0,1 / 1,0"),
        ("0123", "1 / 0 / 2 / 1"),
        ("0123", "0,1,0 / 1,0,0 / 0,0,1 / 0,1,0"),
        (["007", "008", "009", "010"], "10,1 / 9,2 / 8,0 / 7,1"),
        (["a", "b", "c", "e\u0301"], "\xe9.npy,1 / c.npy,2 / b.npy,0 / a.npy,1"),
        (["p/1", "p/2", "q/1", "q/2"], "q/2.npy,1 / q/1.npy,2 / p/2.npy,0 / p/1.npy,1"),
    ],
)
def test_names_of_files(names, text):
    assert labels(folder(text, names), SHAPE) == LABELS


REFUSED = {
    r"row 5, column 1: 'e\.npy' names none of": "a.npy,1 / b.npy,0 / c.npy,2 / d.npy,1 / e.npy,0",
    r"row 1, column 1: 'w\.png' names none of": "w.png,1 / x.png,0 / y.png,2 / z.png,1",
    "row 2, column 'id': '17' names none of": "id,label / 17,1 / 3,0 / 9,2 / 4,1",
    "row 2, column 'file': 'w' names none of": "file,label / w,1 / a,1 / b,0 / c,2 / d,1",
    "row 1, column 1: 'w' names none of": "w,1 / a,1 / b,0 / c,2 / d,1",
    r"no label for d/d\.npy": "a,1 / b,0 / c,2",
    "'a' has two labels: 1 and 2": "a,1 / b,0 / c,2 / d,1 / a,2",
    "row 3, column 'label': the cell is empty": "file,label / a,1 / b, / c,2 / d,1",
    r"species \(dog, cat, fox\) or age \(3, 5, 2\).*--label-column": (
        "file,species,age / a,dog,3 / b,cat,5 / c,fox,2 / d,dog,3"
    ),
    r"cat \(1, 1, 0\) or dog": "file,cat,dog / a,1,1 / b,1,0 / c,0,1 / d,0,1",
    "1 more labels.*--header": "species / dog / cat / fox / dog",
    "no column of labels": "a.npy / b.npy / c.npy / d.npy",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused_only_where_labels_are_used(message):
    assert len(read(folder(REFUSED[message]), SHAPE)) == 4
    with pytest.raises(CalibrationError, match=rf"labels\.csv.*{message}"):
        labels("d", SHAPE)


@pytest.mark.parametrize("hole", ["n/a", "NaN", "#DIV/0!", "?"])
def test_a_hole_does_not_turn_numbers_into_words(hole):
    with pytest.raises(CalibrationError, match="The labels are numbers, but one is"):
        labels(folder(f"a,10 / b,{hole} / c,2 / d,1"), SHAPE)
    assert labels(folder("a,1 / b,0 / c,yes / d,1"), SHAPE) == LABELS


def test_a_name_that_fits_two_files():
    with pytest.raises(CalibrationError, match=r"'1\.npy' names d/p/1\.npy, d/q/1\.npy"):
        labels(folder("1.npy,0", ["p/1", "q/1"]), SHAPE)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("file,species,age / a,dog,3 / b,cat,5 / c,fox,2 / d,dog,3", {"label_column": "Species"}),
        ("a,dog,3 / b,cat,5 / c,fox,2 / d,dog,3", {"label_column": "2"}),
        ("species / dog / cat / fox / dog", {"header": True}),
        ("species / dog / cat / fox / dog", {"label_column": "species"}),
        ("a:1 / b:0 / c:2 / d:1", {"separator": ":"}),
    ],
)
def test_options_settle_it(text, options):
    assert labels(DataFiles(folder(text), **options), SHAPE) == LABELS


def test_a_class_folder_in_two_spellings_is_one_class():
    names = ["train/caf\xe9/a", "train/tea/b", "val/cafe\u0301/c"]
    save_all({f"d/{name}.npy": torch.ones(2) for name in names})
    assert labels("d", SHAPE) == [0, 1, 0]
    assert labelled("d", SHAPE)[0].classes == ("caf\xe9", "tea")
