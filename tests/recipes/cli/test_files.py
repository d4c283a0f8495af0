"""The command's data flags, and the safety of its outputs."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from neutron_export.arguments import parse_arguments
from neutron_export.data import open_data
from neutron_recipes import DataFiles, Report
from support import programs
from support.data import save, save_all

MODEL = "nets.py:net --input-shape 1,16"


def test_a_folder_of_photos(command):
    Path("conv.py").write_text("import torch\nnet = torch.nn.Conv2d(3, 8, 3)")
    pixels = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    save_all({f"d/{i // 2}/{i}.png": Image.fromarray(each) for i, each in enumerate(pixels)})
    status, out, _ = command(
        "conv.py:net --input-shape 1,3,8,8 --calibration d --mean 0.5 --std 0.25,0.25,0.25 "
        "-o out.pte --min-sqnr 30 --report r.json"
    )
    assert status == 0
    assert out.startswith("Calibration data: 4 images in 2 class folders, values -2 to 2\n")
    samples = (pixels.transpose(0, 3, 1, 2).astype(np.float32) / 255 - 0.5) / 0.25
    model = sys.modules["conv"].net
    expected = programs.pte(model, programs.PTQ, (1, 3, 8, 8), calibration_data=samples)
    assert Path("out.pte").read_bytes() == expected
    assert json.loads(Path("r.json").read_text())["options"]["data_options"]["mean"] == [0.5]


def test_each_data_flag_sets_its_field():
    flags = "--mean=-1,2 --std 3 --columns a,B --label-column c --hop 4 --arrays x"
    line = f"{MODEL} --calibration samples.npy -o out.pte {flags} --preprocess nets.py:build"
    assert open_data(Path("d"), parse_arguments(line.split())) == DataFiles(
        Path("d"),
        mean=(-1, 2),
        std=3,
        columns=("a", "B"),
        label_column="c",
        hop=4,
        arrays="x",
        preprocess=sys.modules["nets"].build,
    )


def test_a_bad_last_row_stops_the_run_before_the_capture(command):
    save("log.csv", "v\n" + "1\n" * 500 + "oops\n")
    status, _, err = command(f"{MODEL} --calibration log.csv -o out.pte")
    assert status == 2
    assert "log.csv, row 502, column 'v'" in err
    assert "Capturing" not in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o nets.py", "would overwrite an input"),
        ("-o d/0.npy", "among the samples"),
        ("-o d/sub/out.pte", "among the samples"),
        ("-o linked/out.pte", "among the samples"),
        ("-o kept.bin", "would overwrite an input"),
        ("-o out.pte --report d/r.json", "among the samples"),
        ("-o out.pte --intermediates-dir d/new", "among the samples"),
        ("-o model.h", "binary ExecuTorch program"),
        ("-o neighbour.py", "binary ExecuTorch program"),
        ("-o out.pte --std 0,5", "above 0"),
        ("-o out.pte --mean a", "not a list of numbers"),
        ("-o out.pte --hop 0", "whole number"),
        ("-o out.pte --columns a,,b", "list of names"),
        ("-o out.pte --weights-key ema", "needs --weights"),
    ],
)
def test_refused_before_any_work(command, flags, message):
    save_all({"d/0.npy": b"data", "d/sub/1.npy": b"", "linked/2.npy": b"", "kept.bin": b""})
    Path("d/link").symlink_to("../linked")
    Path("d/3.bin").symlink_to("../kept.bin")
    status, _, err = command(f"nets:build --input-shape 1,16 --calibration d {flags}")
    assert status == 2
    assert message in err
    assert "Importing" not in err


@pytest.mark.parametrize("output", ["model.bin", "model", "d/.hidden.pte"])
def test_other_names_stay_allowed(output):
    save("d/0.npy", b"")
    assert parse_arguments(f"{MODEL} --calibration d -o {output}".split()).output == Path(output)


def full_disk():
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("mishap", "status"), [(full_disk, 2), (lambda: signal.raise_signal(signal.SIGTERM), 143)]
)
def test_a_mishap_in_the_second_report_leaves_every_file_as_it_was(
    command, monkeypatch, mishap, status
):
    save_all({"out.pte": "old", "a.json": "old"})
    monkeypatch.setattr(Report, "to_html", lambda report: mishap())
    flags = "--no-verify -o out.pte --report a.json --report b.html"
    assert command(f"{MODEL} --calibration samples.npy {flags}").status == status
    assert Path("out.pte").read_text() == Path("a.json").read_text() == "old"
    assert set(os.listdir()) - {"__pycache__"} == {"out.pte", "a.json", "nets.py", "samples.npy"}
