"""The codemod on real code: a temporary copy of the Neutron tests in ExecuTorch 1.5's wheel."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ruff.__main__ import find_ruff_bin

from support.reference import old

INSTALLED = Path(old.__file__).parent
NO_BYTECODE = shutil.ignore_patterns("__pycache__")
OLD_FUNCTIONS = ("to_quantized_edge_program", "to_quantized_executorch_program")

SAMPLE = (
    "generic_tests/test_operator_selector.py",
    "generic_tests/test_neutron_backend.py",
    "generic_tests/test_qdq_clustering_conv.py",
    "test_fold_redundant_qdq.py",
)

pytestmark = pytest.mark.skipif(
    not (INSTALLED / SAMPLE[0]).exists(), reason="only ExecuTorch 1.5 ships its tests"
)

# Tests that pass before the migration and not after it, with the reason.
EXCEPTIONS = {
    f"test_quantizer__{operator}_w_activation": "spies on calibrate_and_quantize (NM201)"
    for operator in ("linear", "addmm", "mm", "conv")
}


@pytest.fixture
def copy():
    # torch leaves out its input guards only for callers with this name in their path.
    folder = Path("executorch_copy", "tests").resolve()
    shutil.copytree(INSTALLED, folder, ignore=NO_BYTECODE)
    return folder


def migrate(folder, *flags):
    command = [sys.executable, "-m", "neutron_migrate", *flags, folder]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode in (0, 1), result.stderr
    return result.stdout + result.stderr


def old_calls(folder):
    return [
        f"{file}:{node.lineno}:"
        for file in folder.rglob("*.py")
        if file.name != "executorch_pipeline.py"
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(OLD_FUNCTIONS)
    ]


def passing_tests(folder, files, options=()):
    # Their settings module wants a simulator and a runner to exist. Neither is ever started.
    simulator = Path("bin", "nsys").resolve()
    simulator.parent.mkdir(exist_ok=True)
    simulator.touch(mode=0o755)
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    environment = {
        **os.environ,
        "PATH": f"{simulator.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *inherited]),
        "NXP_RUNNER_PATH": str(simulator),
        "NXP_TESTS_PARENT": str(folder.parent),
    }
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "support.upstream_plugin"]
    command += ["--import-mode=importlib", "--continue-on-collection-errors", "--junitxml=out.xml"]
    subprocess.run([*command, *options, *(folder / file for file in files)], env=environment)
    cases = ElementTree.parse("out.xml").iter("testcase")
    passed = {f"{case.get('classname')}::{case.get('name')}" for case in cases if not len(case)}
    Path("out.xml").unlink()
    return passed


def test_calls_are_rewritten_or_reported(copy):
    count = len(old_calls(copy))
    report = migrate(copy)
    left = old_calls(copy)
    assert count > 90
    assert len(left) <= 0.03 * count
    assert all(place in report for place in left)


def ruff(folder, *arguments):
    """The files that it objects to."""
    command = [find_ruff_bin(), *arguments, "--no-cache", "--output-format=json"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode in (0, 1), result.stderr
    return {found["filename"] for found in json.loads(result.stdout or "[]")}


@pytest.mark.parametrize(
    ("is_tidied", "flag"),
    [
        (False, "--to=recipes"),
        (True, "--to=recipes"),
        (True, "--keep-old-bytes"),
        (True, "--to=legacy"),
    ],
)
def test_files_that_passed_ruff_still_pass(copy, is_tidied, flag):
    checks = [("format", "--check"), ("check", "--select=F,I")]
    if is_tidied:
        ruff(copy, "check", "--select=I", "--fix")
        ruff(copy, "format")
    before = [ruff(copy, *check) for check in checks]
    old = {file: file.read_bytes() for file in copy.rglob("*.py")}
    migrate(copy, flag)
    changed = {str(file) for file, data in old.items() if file.read_bytes() != data}
    for check, failing in zip(checks, before, strict=True):
        assert len(changed - failing) >= (55 if is_tidied else 1)
        assert ruff(copy, *check) <= failing


def test_a_sample_still_passes(copy):
    before = passing_tests(copy, SAMPLE)
    migrate(copy)
    assert len(before) >= 6
    assert passing_tests(copy, SAMPLE) == before


@pytest.mark.slow
def test_all_still_pass_but_the_listed_exceptions(copy):
    files = [
        file
        for file in sorted(copy.rglob("test_*.py"))
        # CifarNet's tests download a data set.
        if "executorch_pipeline" in file.read_text() and "cifarnet" not in file.name
    ]
    before = passing_tests(copy, files, ["--numprocesses=auto"])
    # Repairs change some programs on purpose, which only the single cases are known to allow.
    repairing = ["--to=recipes"] if os.environ.get("NXP_ONE_CASE_EACH") else []
    for flag in ["--keep-old-bytes", *repairing]:
        shutil.copytree(INSTALLED, copy, ignore=NO_BYTECODE, dirs_exist_ok=True)
        migrate(copy, flag)
        after = passing_tests(copy, files, ["--numprocesses=auto"])
        print(f"{len(before)} tests pass before, and {len(after & before)} of them after {flag}.")
        broken = {name.split("::")[-1].split("[")[0] for name in before - after}
        assert broken == set(EXCEPTIONS)
