"""What the command answers before it imports torch."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import pytest

from neutron_export.arguments import parse_arguments
from neutron_export.recipe_names import RECIPES

MODEL = "nets.py:Net --input-shape 1,16"
VALID = f"{MODEL} --calibration samples.npy -o out.pte"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{MODEL} -o out.pte", "--calibration is required"),
        (f"{MODEL} --random-calibration", "required: -o"),
        ("nets.py:Net --random-calibration -o out.pte", "--input-shape is required"),
        ("nets.py -o out.pte", "neither file.py:name nor package.module:name"),
        ("my/nets:Net -o out.pte", "neither file.py:name nor package.module:name"),
        ("missing.py:Net -o out.pte", "'missing.py' does not exist"),
        ("missing.pt2 -o out.pte", "'missing.pt2' does not exist"),
        ("weights.pth -o out.pte", "pass its state dict with --weights"),
        ("net.pt2 --weights samples.npy --random-calibration -o out.pte", "has its own weights"),
        (f"{VALID} --weights .", "'.' is not a file"),
        (f"{VALID} --input-shape 1,0", "positive sizes"),
        (f"{VALID} --input-shape 1,n", "positive sizes"),
        (f"{VALID} --input-shape 1,8:long", "'long' is not one of"),
        (f"{VALID} --channels-last", "4 dimensions"),
        (f"{VALID} --random-calibration", "not allowed with"),
        (f"{VALID} --verify-data missing", "'missing' does not exist"),
        (f"{VALID} --train-fn nets.py:build --recipe int8-ptq-neutron", "needs a QAT recipe"),
        (f"{MODEL} --train-fn nets.py:build --random-calibration -o out.pte", "takes the place"),
        (f"{VALID} --require-npu --recipe int8-ptq-no-delegate", "delegates nothing"),
        (f"{VALID} --min-sqnr nan", "not a finite number"),
        (f"{VALID} --min-sqnr 0 --no-verify", "goes with neither"),
        (f"{MODEL} --random-calibration -o out.pte --min-sqnr 20", "needs real samples"),
        (f"{VALID} --report out.txt", "must end in .json or .html"),
        (f"{VALID} --report a.json --report ./a.json", "would overwrite"),
        (f"{VALID} -o nets.py", "would overwrite"),
        (f"{VALID} -o samples.npy", "would overwrite"),
        (f"{VALID} -o missing/out.pte", "folder of 'missing/out.pte' does not exist"),
        (f"{VALID} -o .", "not a regular file"),
        pytest.param(f"{VALID} -o {'x' * 300}", "too long", id="long name"),
    ],
)
def test_usage_errors(command, line, message):
    Path("net.pt2").touch()
    status, out, err = command(line)
    assert (status, out) == (2, "")
    assert message in err
    assert sorted(os.listdir()) == ["net.pt2", "nets.py", "samples.npy"]


def test_a_folder_that_is_not_writable(command, monkeypatch):
    # File modes would not stop a test that runs as root.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert "not writable" in command(VALID).err


@pytest.mark.parametrize("text", ["1,3,8", "1x3x8", "(1, 3, 8)", "[1,3,8]:float32"])
def test_spellings_of_a_shape(text):
    line = ["nets.py:Net", "--random-calibration", "-o", "out.pte", "--input-shape", text]
    assert parse_arguments(line).input_shape == [((1, 3, 8), "float32")]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("--help", 0, "--require-npu"),
        ("--version", 0, f"neutron-export {importlib.metadata.version('neutron-recipes')}"),
        (f"{MODEL} -o out.pte", 2, "--calibration is required"),
    ],
)
def test_torch_is_not_imported(line, status, words):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "neutron_export", *line.split()],
        capture_output=True,
        text=True,
    )
    imported = {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}
    assert result.returncode == status
    assert words in result.stdout + result.stderr
    assert "neutron_export.arguments" in imported
    assert not imported & {"torch", "numpy", "neutron_recipes"}


def test_the_recipe_names_have_the_librarys_traits():
    from neutron_recipes import NXPRecipeType

    assert {
        each.name.lower().replace("_", "-"): (each.is_qat, each.delegates) for each in NXPRecipeType
    } == RECIPES
