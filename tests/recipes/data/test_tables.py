import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from neutron_recipes import CalibrationError, DataFiles, describe_data
from support.data import assert_same, labelled, labels, read, rows, save, save_all

VALUES = torch.tensor([[0.5, -1.25, 3], [1.5, 2, 0.125], [4, 5.5, -6], [7.75, 8, 9.5]])
BODY = "0.5,-1.25,3\n1.5,2,0.125\n4,5.5,-6\n7.75,8,9.5\n"
CLEAN = "ax,ay,az\n" + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def with_column(name, cells, text=CLEAN):
    lines = zip([name, *cells], text.splitlines(), strict=True)
    return "".join(f"{cell},{line}\n" for cell, line in lines)


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "spaces and decimal commas": GERMAN.replace(";", " "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": "".join(f'"{line}"\n' for line in GERMAN.split()).replace(";", '","'),
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "another code page": ("Messung bei 20 \xb0C\n" + CLEAN).encode("cp1252"),
    "title": "Run 7, left wrist\nRate,100\n\n" + CLEAN,
    "padded title": "sep=;\nRun 7;;\n;;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "spaces and trailing separators": CLEAN.replace(",", " , ").replace("\n", ",\n"),
    "header as a comment": "# " + CLEAN + "# end\n",
    "header again": CLEAN.replace("4,", "ax,ay,az\n4,"),
    "other letter case": CLEAN.upper(),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "units": CLEAN.replace("az\n", "az\ng,m/s2,-\n"),
    "totals": with_column("time", range(4)) + "Total,13.75,14.25,6.625\n",
    "index": with_column("", range(4)),
    "clock": with_column("Time (ms)", range(4)),
    "dates": with_column("timestamp", ["2024-01-02 10:00"] * 4),
    "labels": with_column("Label", "abab"),
}


@pytest.mark.parametrize("columns", [None, "AX,ay,az"])
@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_as_people_save_it(form, columns, caplog):
    assert_same(rows(DataFiles(save("a.csv", SAME_TABLE[form]), columns=columns), (1, 3)), VALUES)
    assert caplog.text == ""


@pytest.mark.parametrize("top", ["", "Run 7\n", "0,1,2\n"])
def test_without_names(top):
    assert_same(rows(save("a.csv", top + BODY), (1, 3)), VALUES)


@pytest.mark.parametrize("text", ["0.5\n2\n", "Run 7\nv\n0.5\n2\n", "v\n0,5\n2\n"])
def test_one_column(text):
    assert_same(rows(save("a.csv", text), (1, 1, 2)), [[[0.5, 2]]])


@pytest.mark.parametrize(
    "line", ['"1,234.5","2,000"', "1.234,5;2.000", "1 234,5;2\xa0000", "1'234.5\t2'000"]
)
def test_thousands_separators_that_leave_no_doubt(line):
    assert_same(rows(save("a.csv", line), (1, 2)), [[1234.5, 2000]])


def test_three_decimals_are_no_thousands():
    assert_same(rows(save("a.csv", "a;b\n1.250;2.000"), (1, 2)), [[1.25, 2]])
    assert_same(rows(save("a.csv", "a;b\n1,250;2"), (1, 2)), [[1.25, 2]])


def test_columns_come_in_the_order_asked_for_with_their_own_mean():
    data = DataFiles(save("a.tsv", SAME_TABLE["tabs"]), columns=["az", "ax"], mean=(1, 2), std=2)
    assert_same(rows(data, (1, 2)), (VALUES[:, [2, 0]] - torch.tensor([1, 2])) / 2)


def test_later_files_follow_the_first_ones_columns():
    save_all({"d/1.csv": "a,b\n1,2\n", "d/2.csv": "B,A\n4,3\n"})
    assert_same(rows("d", (1, 2)), [[1, 2], [3, 4]])
    with pytest.raises(CalibrationError, match=r"3\.csv has the columns a, c, but d/1\.csv"):
        read(save("d/3.csv", "a,c\n5,6\n"), (1, 2))


def test_windows_take_the_inputs_axis_order():
    path, windows = save("a.csv", CLEAN), VALUES.reshape(2, 2, 3)
    assert_same(rows(path, (1, 2, 3)), windows)
    assert_same(rows(path, (1, 3, 2)), windows.mT)
    assert_same(rows(path, (1, 3, 1, 2)), windows.mT[:, :, None])
    assert describe_data(DataFiles(path, hop=1), (1, 3, 2)) == (
        "3 samples from 1 table, columns ax, ay, az, in windows of 2 every 1, values -6 to 9.5"
    )


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(length=st.integers(3, 300), hop=st.none() | st.integers(5, 400))
def test_windows_and_their_labels_across_blocks(tmp_path_factory, length, hop):
    path = tmp_path_factory.mktemp("log") / "a.csv"
    path.write_text("a,b,class\n" + "".join(f"{i},{-i},{i // 333}\n" for i in range(666)))
    series = torch.arange(666.0)[:, None] * torch.tensor([1, -1])
    expected = series.unfold(0, length, hop or length)
    assert_same(rows(DataFiles(path, hop=hop), (1, 2, length)), expected)
    majority = (expected[:, 0] // 333).mode().values
    assert labels(DataFiles(path, hop=hop), (1, 2, length)) == majority.tolist()


def test_a_row_that_fits_is_a_sample():
    table = "label," + ",".join(f"pixel{i}" for i in range(6)) + "\n7,0,1,2,3,4,5\n"
    assert_same(rows(save("a.csv", table), (1, 1, 2, 3)), np.arange(6).reshape(1, 1, 2, 3))
    assert labels("a.csv", (1, 1, 2, 3)) == [7]


def test_words_are_numbered_across_all_files():
    save_all({"d/1.csv": with_column("Move", ["walk"] * 4), "d/2.csv": with_column("move", "sSrR")})
    data = DataFiles("d", label_column="MOVE")
    assert labels(data, (1, 3, 2)) == [2, 2, 1, 0]
    assert labelled(data, (1, 3, 2))[0].classes == ("r", "s", "walk")


@pytest.mark.parametrize(
    ("files", "shape", "message"),
    [
        ({"a.csv": with_column("who", "abcd")}, (1, 3), "Column who of a.csv holds text"),
        ({"a.csv": CLEAN}, (1, 3, 3), "Both axes"),
        ({"d/a.csv": CLEAN, "d/b.csv": "ax,ay,az\n1,2,3"}, (1, 3, 4), "d/b.csv is 1 steps long"),
    ],
)
def test_warnings(files, shape, message, caplog):
    assert read(save_all(files), shape)
    assert message in caplog.text


REFUSED = {
    "row 3, column 'ay': the cell is empty": CLEAN.replace(",2,", ",,"),
    "row 2, column 'az': the cell is empty": CLEAN.replace(",3\n", "\n"),
    "row 6, column 'ax': 'oops' is not a number": "Title\n\n" + CLEAN.replace("4,", "oops,"),
    "row 2, column 'ax': 'ERR' is not": CLEAN.replace("0.5,-1.25,3", "ERR,ERR,ERR"),
    "row 2, column 'ax': 'a' is not": CLEAN.replace("0.5,-1.25", "a,b"),
    "row 1, column 2: 'x' is not": BODY.replace("-1.25", "x"),
    "row 5, column 'ay': 'NaN' is not": CLEAN.replace(",8,", ",NaN,"),
    "row 4 has 4 cells": CLEAN.replace("5.5", "5,5"),
    "'1.000' has '.', but": GERMAN.replace(";8;", ";1.000;"),
    "'1.234' may be 1.234, with .*, or 1234, with": "a;b;c\n1.234;5;6\n",
    "'1.2.3' is not a number": CLEAN.replace(",8,", ",1.2.3,"),
    "'1,234' may be 1.234, with .*, or 1234, with": "a\tb\tc\n1,234\t5\t6\n",
    r"4 columns of values \(a, b, c, d\).*--columns": "a,b,c,d\n1,2,3,4\n",
    "not UTF-8": CLEAN.encode("utf-16"),
    "no row of numbers": "ax,ay,az\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(message):
    with pytest.raises(CalibrationError, match=rf"a\.csv.*{message}"):
        read(save("a.csv", REFUSED[message]), (1, 3))


@pytest.mark.parametrize("options", [{"columns": "ax,gx"}, {"label_column": "gx"}])
def test_a_missing_column(options):
    with pytest.raises(CalibrationError, match=r"no column 'gx'\. It has ax, ay, az"):
        read(DataFiles(save("a.csv", "Title\n" + CLEAN), **options), (1, 2))


SPECTRA = "0.9,1.1,1\n1.2,0.8,0.95\n1,1.05,0.7\n"
COUNTS = "512,300,127\n7,901,45\n88,3,640\n"
# Each is a first row, and the samples below it.
HEADERS_OF_NUMBERS = {
    "wavelengths": ("400,450,500", SPECTRA),
    "uneven wavelengths": ("410.5,435,461", SPECTRA),
    "sensors' numbers": ("205,17,101", SPECTRA),
    "wavelengths among the counts": ("400,450,500", COUNTS),
    "pandas over integers": ("0,1,2", COUNTS),
    "counted from 1": ("1,2,3", COUNTS),
    "pandas over two columns": ("0,1", "5,-3\n2,-7\n"),
    "a long axis": (
        "410,435,460,485,510,560",
        "500,300,700,420,600,380\n450,610,330,480,390,520\n",
    ),
}


def parsed(text):
    return [[float(cell) for cell in line.split(",")] for line in text.split()]


@pytest.mark.parametrize("title", ["", "Run 7\n"])
@pytest.mark.parametrize("form", HEADERS_OF_NUMBERS)
def test_a_first_row_that_is_unlike_the_rest_is_asked_about(form, title):
    first, body = HEADERS_OF_NUMBERS[form]
    path, shape = save("a.csv", f"{title}{first}\n{body}"), (1, first.count(",") + 1)
    with pytest.raises(
        CalibrationError, match=r"a header, with --header.*sample, with --no-header"
    ):
        read(path, shape)
    assert_same(rows(DataFiles(path, header=True), shape), parsed(body))
    assert_same(rows(DataFiles(path, header=False), shape), parsed(f"{first}\n{body}"))


@pytest.mark.parametrize(
    ("name", "cells"), [("", "012"), ("label", "101"), ("class", "aba"), ("time", "123")]
)
def test_a_name_among_the_numbers_leaves_no_doubt(name, cells):
    table = with_column(name, cells, f"400,450,500\n{SPECTRA}")
    assert_same(rows(save("a.csv", table), (1, 3)), parsed(SPECTRA))


@pytest.mark.parametrize(
    "text", [COUNTS, SPECTRA, "1,2,3\n4,5,6\n", "0,1,2\n3,4,5\n6,7,8\n", f"0,0,0\n{COUNTS}"]
)
def test_a_first_row_that_is_like_the_rest_is_a_sample(text):
    assert_same(rows(save("a.csv", text), (1, 3)), parsed(text))


def test_values_that_equal_a_counting_header_are_kept():
    data = DataFiles(save("a.csv", "0,1\n5,3\n0,1\n2,7\n"), header=True)
    assert_same(rows(data, (1, 2)), [[5, 3], [0, 1], [2, 7]])


@pytest.mark.parametrize(
    "top", ["", "Counts\n", "Run 7 of the left wrist\n", "a b c\n", "# a b c\n"]
)
def test_spaces_between_the_cells(top):
    assert_same(rows(save("a.csv", top + COUNTS.replace(",", " ")), (1, 3)), parsed(COUNTS))


# The text, and the options and values of each reading.
TWO_WAYS = [
    (
        "Level\n512,300\n7,25\n",
        {"decimal": ","},
        [512.3, 7.25],
        {"separator": ","},
        [512, 300, 7, 25],
    ),
    ("1,05\n2,5\n", {"decimal": ","}, [1.05, 2.5], {"separator": ","}, [1, 5, 2, 5]),
    (
        "1 234,5\n2 000,5\n",
        {"separator": ";"},
        [1234.5, 2000.5],
        {"separator": " "},
        [1, 234.5, 2, 0.5],
    ),
    ("a;b\n1.234;5\n", {"decimal": "."}, [1.234, 5], {"decimal": ","}, [1234, 5]),
    ("a\tb\n1,234\t5\n", {"decimal": ","}, [1.234, 5], {"decimal": "."}, [1234, 5]),
]


@pytest.mark.parametrize(("text", "one", "values", "other", "other_values"), TWO_WAYS)
def test_both_readings_are_named_with_their_options(text, one, values, other, other_values):
    with pytest.raises(CalibrationError) as refusal:
        read(save("a.csv", text), (1, 1, 2))
    for options, expected in ((one, values), (other, other_values)):
        [(name, value)] = options.items()
        assert f"--{name} {value!r} ({name}={value!r} of DataFiles)" in str(refusal.value)
        shape = (1, 1) if len(expected) == 2 and "a" not in text else (1, 2)
        assert_same(rows(DataFiles("a.csv", **options), shape).flatten(), expected)


def test_a_mark_in_a_cell_of_text_is_no_separator():
    text = "1,2,a;b\n3,4,c;d\n"
    assert_same(rows(save("a.csv", f"x,y,label\n{text}"), (1, 2)), [[1, 2], [3, 4]])
    with pytest.raises(
        CalibrationError, match=r"split at ';', with --separator ';'.* split at ','"
    ):
        read(save("a.csv", text), (1, 2))


def test_rows_that_are_passed_over_are_counted():
    text = "Run 7\n\n" + CLEAN + "# pause\nax,ay,az\n1,2,3\nTotal,1,2\n"
    assert describe_data(save("a.csv", text), (1, 3, 2)).endswith(
        "; 6 rows passed over (1 above the values, 1 empty, 1 with a comment, "
        "1 with the header again, 1 with a total, 1 in no window)"
    )


def test_a_label_in_two_unicode_spellings_is_one_class():
    words = ["caf\xe9", "cafe\u0301", "tea", "CAFE\u0301"]
    assert labels(save("a.csv", with_column("label", words)), (1, 3)) == [0, 0, 1, 0]


def test_the_number_of_a_class_wins_over_its_name():
    table = with_column("class_name", "baca", with_column("class_id", "0212"))
    assert labels(save("a.csv", table), (1, 3)) == [0, 2, 1, 2]
    with pytest.raises(CalibrationError, match=r"class_name \(b, a, c\) or target.*--label-column"):
        labels(
            save("a.csv", with_column("class_name", "baca", with_column("target", "0011"))), (1, 3)
        )
