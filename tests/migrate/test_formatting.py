"""A file that passed the project's own checks passes them after."""

import json
import subprocess

import pytest
from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

from migrate.helpers import EDGE, IMPORT_EDGE, LOWER, OLD, PROGRAM, write
from neutron_migrate.cli import main

pytestmark = pytest.mark.usefixtures("repository")

CODE = f"""
import os
import {OLD} as pipeline
import torch
from {OLD} import ModelInputSpec, to_edge_program, {EDGE}, {PROGRAM}
from executorch.exir import to_edge
from app.training import train
import neutron_zoo
try:
    from neutron_legacy import get_example_input
except ImportError:
    from {OLD} import get_example_input

def export(model, shape):
    fit = torch.compile(train)
    assert {EDGE}(model, shape, train_fn=fit).exported_program().graph.nodes, "empty"
    with open(os.devnull, "wb") as file:
        file.write({PROGRAM}(model, [ModelInputSpec(shape)], dataset_dir=os.curdir).buffer)
    programs = {{size: pipeline.{EDGE}(model, (size, 8), use_qat=size > 4) for size in shape}}
    return programs, to_edge, to_edge_program, neutron_zoo, get_example_input
"""


def ruff(*arguments: str) -> None:
    command = [find_ruff_bin(), *arguments, "--no-cache"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {".flake8": "[flake8]\nmax-line-length = 120"},
        {".flake8": "[flake8]\nmax-line-length = 72", "pyproject.toml": "[tool.black]"},
        {
            "ruff.toml": "line-length = 130\n[format]\nskip-magic-trailing-comma = true\n"
            "[lint.isort]\nsplit-on-trailing-comma = false"
        },
        {"ruff.toml": "[lint.isort]\nforce-single-line = true\nknown-first-party = ['executorch']"},
        {"pyproject.toml": "[tool.ruff.format]\nindent-style = 'tab'\nquote-style = 'single'"},
    ],
    ids=["none", "flake8", "black", "long", "isort", "tabs"],
)
def test_ruff_still_passes(settings):
    for name, text in settings.items():
        write(name, text)
    file = write("app/export.py", CODE)
    write("app/user.py", f"from app.export import {EDGE}\nprint({EDGE})")
    write(
        "guide.md",
        f"```python\n{IMPORT_EDGE}\nprint({EDGE}(m, s, ...).exported_program().graph)\n```\n",
    )
    ruff("check", "--select=I", "--fix")
    ruff("format")
    ruff("check", "--select=F,I")

    assert main(["."]) == 1
    assert OLD not in file.read_text()
    ruff("format", "--check")
    ruff("check", "--select=F,I")


def test_a_noqa_still_covers_its_name():
    write("a.py", f"{IMPORT_EDGE}\n\nprogram = {EDGE}(injected, (1, 8))  # noqa: F821\n")
    ruff("check", "--select=F,I")
    main(["."])
    ruff("format", "--check")
    ruff("check", "--select=F,I")


def test_a_file_that_was_not_formatted_is_not_now():
    rest = "x = { 'a':1 }\n"
    file = write("a.py", f"import sys\nimport os\n{IMPORT_EDGE}\n{EDGE}(m, s, ...)\n{rest}")
    main(["."])
    assert file.read_text().startswith("import sys\nimport os\n")
    assert file.read_text().endswith(f"{LOWER}\n{rest}")


def test_settings_that_ruff_refuses_are_no_obstacle():
    write("ruff.toml", "required-version = '==0.0.1'")
    file = write("a.py")
    assert main(["."]) == 0
    assert LOWER in file.read_text()


@pytest.mark.parametrize("name", ["a.ipynb", "A.IPYNB"])
def test_a_notebook_is_formatted_but_keeps_its_own_spelling(name):
    code = [f"{IMPORT_EDGE}\n", "\n", f"print({EDGE}(m, s, ...).exported_program().graph)"]
    cell = {
        "cell_type": "code",
        "metadata": {},
        "outputs": [],
        "execution_count": 1,
        "source": code,
    }
    notebook = {"nbformat": 4, "nbformat_minor": 2, "metadata": {"note": "é"}, "cells": [cell]}
    file = write(name, json.dumps(notebook))
    ruff("format", "--check")
    main(["."])
    ruff("format", "--check")
    assert file.read_text().startswith(json.dumps(notebook).partition('"source"')[0])
    assert "lower_model" in file.read_text()


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({"pyproject.toml": "[tool.ruff]\nline-length = 60"}, 60),
        ({"pyproject.toml": "[tool.black]\nline_length = 110"}, 110),
        ({"ruff.toml": "line-length = 81", "src/ruff.toml": "extend = '../ruff.toml'"}, 81),
        ({"ruff.toml": "line-length = 76", "src/ruff.toml": ""}, 88),
        ({"setup.cfg": "[flake8]\nmax-line-length = 79"}, 79),
        ({"tox.ini": "[flake8]\nmax-line-length = 120"}, 88),
        ({".flake8": "[flake8]\nmax-line-length = 80", "pyproject.toml": "[tool.black]"}, 88),
        ({"pyproject.toml": "[broken"}, 88),
    ],
)
def test_the_projects_line_length(settings, length):
    for name, text in settings.items():
        write(name, text)
    for spare in (0, -1):
        name = "y" * max(length - len(f" = {LOWER}") - spare, 1)
        file = write("src/a.py", f"{IMPORT_EDGE}\n{name} = {EDGE}(m, s, ...)\n")
        assert main(["src"]) == 0
        assert (LOWER in file.read_text()) == (spare == 0 and length > len(LOWER))
