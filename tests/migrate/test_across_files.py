"""What one file of a project means for another."""

import io
import sys
from pathlib import Path

import pytest

from migrate.helpers import (
    AFTER,
    BEFORE,
    EDGE,
    IMPORT_EDGE,
    KEEP_EDGE,
    OLD,
    THEIRS,
    notebook_of,
    write,
)
from neutron_migrate.cli import main

CALL = f"{EDGE}(m, s, ...)"
SPEC = f"from {OLD} import ModelInputSpec\nspec = ModelInputSpec(s)\n"
HELPER = "from executorch.backends.nxp.tests.nsys_testing import run\n"


@pytest.mark.parametrize(
    ("name", "user"),
    [
        ("pkg/user.py", f"from pkg.util import (\n    a,  # (first)\n    {EDGE},\n)"),
        ("pkg/user.py", f"from .util import {EDGE}"),
        ("pkg/user.py", f"from . import util as u\nu.{CALL}"),
        ("pkg/user.py", f"from pkg.util import *\n{CALL}"),
        ("pkg/user.py", f"import pkg.util as u\nu.{CALL}"),
        ("pkg/user.py", f"import pkg.util\ngetattr(pkg.util, '{EDGE}')"),
        ("pkg/user.py", f"runpy.run_path('pkg/util.py')['{EDGE}']"),
        ("pkg/user.py", f"importlib.import_module(\n  'pkg.util').{CALL}"),
        ("nb/user.ipynb", notebook_of("%run ../pkg/util.py", CALL)),
        ("nb/user.ipynb", notebook_of('%run -i "../pkg/util" --fast', f"%time {CALL}")),
        ("nb/user.ipynb", notebook_of("%run -m pkg.util", CALL)),
        ("nb/user.ipynb", notebook_of(f"from pkg.util import (\n  {EDGE},\n)")),
        ("doc/user.rst", f".. literalinclude:: ../pkg/util.py\n\nThen::\n\n  {CALL}\n"),
        ("doc/user.md", f"```python\nfrom pkg.util import {EDGE}\n```\n"),
    ],
)
def test_a_name_that_another_file_borrows_is_kept(name, user, report):
    write("pkg/util.py")
    write("other/util.py")
    write(name, user)
    assert report(".")["problems"] == [("pkg/util.py", "NM103")]
    assert Path("pkg/util.py").read_text() == f"{KEEP_EDGE}\n{AFTER}"
    assert Path("other/util.py").read_text() == AFTER


def test_a_notebook_that_runs_a_notebook(report):
    write("setup.ipynb", notebook_of(BEFORE))
    write("user.ipynb", notebook_of("%run setup.ipynb", CALL))
    assert report(".")["problems"] == [("setup.ipynb", "NM103")]


@pytest.mark.parametrize(
    ("name", "user"),
    [
        ("user.py", f"from util import *\n{BEFORE}"),
        ("user.ipynb", notebook_of("%run util.py", BEFORE)),
        ("README.md", f"`util.py` used to call `{EDGE}`."),
    ],
)
def test_a_file_that_borrows_nothing(name, user, report):
    write("util.py")
    write(name, user)
    assert report(".")["status"] == 0


@pytest.mark.parametrize(
    "user", [f"patch('util.{EDGE}')", f"patch.object(util, '{EDGE}')", f"util.{EDGE} = fake"]
)
def test_a_call_that_another_file_mocks_is_kept(user, report):
    write("util.py")
    write("test_util.py", user)
    assert report(".")["problems"] == [("util.py", "NM201")]
    assert Path("util.py").read_text() == BEFORE.replace(OLD, "neutron_legacy")


@pytest.mark.parametrize(
    "mock",
    [
        f"mocker.patch('{OLD}.{EDGE}')",
        f"import {OLD} as p\nmonkeypatch.setattr(p, '{EDGE}', fake)",
        f"import {OLD} as p\npatch.multiple(p, {EDGE}=fake)",
    ],
)
def test_a_function_that_is_mocked_at_its_source_stays(mock, report):
    code = f"import {OLD} as ep\nep.{CALL}\n"
    write("util.py", code)
    write("test_util.py", mock)
    assert report(".")["problems"] == [("test_util.py", "NM201"), ("util.py", "NM201")]
    assert Path("util.py").read_text() == code


def test_a_spy_is_reported_until_it_is_gone(report):
    step = "from executorch.backends.nxp.quantizer.utils import calibrate_and_quantize"
    write("test_util.py", f"{step}\nkgb.spy_on(calibrate_and_quantize)\n")
    assert report(".")["problems"] == []
    write("util.py")
    for flags in ([], ["--check"]):
        assert report(*flags, ".")["problems"] == [("test_util.py", "NM201")]


@pytest.mark.parametrize("arguments", [["src/util.py"], ["src"], ["--exclude=tests", "."]])
@pytest.mark.parametrize("marker", [".git", "pyproject.toml"])
def test_files_outside_the_run_count_and_stay(arguments, marker, report):
    Path(".git").rmdir()
    write(marker, "")
    write("src/util.py")
    user = write("tests/user.py", f"from util import {EDGE} as f\nimport {OLD} as p\np.{CALL}\n(")
    result = report(*arguments)
    assert (result["problems"], result["changed"]) == ([("src/util.py", "NM103")], ["src/util.py"])
    assert OLD in user.read_text()


def test_a_loose_file_sees_its_siblings(report):
    Path(".git").rmdir()
    write("util.py")
    write("user.py", f"from util import {EDGE}")
    assert report("util.py")["problems"] == [("util.py", "NM103")]


def test_standard_input_sees_the_project_of_its_name(repository, monkeypatch, capsys):
    write("user.py", f"from util import {EDGE}")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(BEFORE.encode())))
    assert main(["--stdin-filename=util.py", "-"]) == 1
    assert capsys.readouterr().out == f"{KEEP_EDGE}\n{AFTER}"


def test_specs_stay_only_where_they_can_reach_executorch(report):
    write("a/conftest.py", SPEC)
    write("a/deep/test_run.py", HELPER)
    write("b/specs.py", SPEC)
    result = report(".")
    assert (result["problems"], result["changed"]) == ([("a/conftest.py", "NM207")], ["b/specs.py"])
    assert (
        "a/deep/test_run.py uses ExecuTorch's `nsys_testing`" in result["diagnostics"][0]["message"]
    )


def test_a_file_that_does_not_parse_holds_specs_back(report):
    write("specs.py", SPEC)
    write("user.py", f"import specs\n{BEFORE}(")
    assert report(".")["problems"] == [("specs.py", "NM207"), ("user.py", "NM902")]


def test_executorchs_own_tree(report):
    nxp = "backends/nxp"
    files = {
        f"{nxp}/tests/executorch_pipeline.py": f"def {EDGE}(m, s): nxp.NeutronPartitioner()\n",
        f"{nxp}/recipes/nxp_recipe_provider.py": SPEC,
        f"{nxp}/tests/test_recipes.py": f"from {THEIRS} import NeutronRecipeConfig\n{SPEC}",
        f"{nxp}/tests/test_add.py": f"{HELPER}{IMPORT_EDGE}, ModelInputSpec\n{CALL}\n",
    }
    old_module, provider, _, test = files
    for name, code in files.items():
        write(name, code)
    result = report(".")
    assert (result["problems"], result["changed"]) == ([(provider, "NM208")], [test])
    assert (old_module, "NM007") in result["remarks"]
