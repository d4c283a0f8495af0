"""Projects of several files print the same before and after, whatever part of them is migrated."""

import contextlib
import io
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from migrate import stand_ins
from migrate.helpers import EDGE, IMPORT_EDGE, OLD, THEIRS, write
from neutron_migrate.cli import main

SKIP = "  # neutron-migrate: skip"
# Each module has one function. These make specs.
MAKERS = {
    "name": f"from {OLD} import ModelInputSpec\ndef make(): return [ModelInputSpec(8)]",
    "module": f"import {OLD} as p\ndef make(): return [p.ModelInputSpec(8)]",
    "star": f"from {OLD} import *\ndef make(): return [ModelInputSpec(8)]",
    "borrowed": "from shared import ModelInputSpec\ndef make(): return [ModelInputSpec(8)]",
    "config": (
        f"from {THEIRS} import NeutronRecipeConfig\nfrom {OLD} import ModelInputSpec\n"
        "def make(): return NeutronRecipeConfig([ModelInputSpec(8)]).input_spec"
    ),
}
# These take specs.
USERS = {
    "call": f"{IMPORT_EDGE}\ndef use(s): return {EDGE}('m', s)",
    "through module": f"import {OLD} as ep\ndef use(s): return ep.{EDGE}('m', s)",
    "skipped": f"{IMPORT_EDGE}\ndef use(s): return {EDGE}('m', s){SKIP}",
    "skipped file": f"{SKIP.strip()}-file\n{IMPORT_EDGE}\ndef use(s): return {EDGE}('m', s)",
    "helper": "from executorch.backends.nxp.tests.dataset_creator import samples as use",
    "callback": (
        f"from executorch.backends.nxp.tests import dataset_creator as d\n{IMPORT_EDGE}\n"
        f"def use(s): return {EDGE}('m', s, get_calibration_inputs_fn=d.samples)"
    ),
    "isinstance": f"from {OLD} import ModelInputSpec\n"
    "def use(s): return isinstance(s[0], ModelInputSpec)",
    "by string": "import importlib\n"
    f"def use(s): return importlib.import_module('{OLD}').{EDGE}('m', s)",
    "alias": "from shared import lower\ndef use(s): return lower('m', s)",
    "star of a star": "from package import *\ndef use(s): return lower('m', s)",
    "borrowed module": f"import shared\ndef use(s): return shared.pipeline.{EDGE}('m', s)",
    "exec": "exec(open('shared.py').read())\ndef use(s): return lower('m', s)",
    "their recipe": (
        f"from {THEIRS} import NeutronRecipeConfig, NXPRecipeProvider, NXPRecipeType\n"
        "def use(s):\n config = NeutronRecipeConfig(s)\n return NXPRecipeProvider().create_recipe("
        "NXPRecipeType.INT8_PTQ_NEUTRON, config)"
    ),
    "their config": "from recipe import *\ndef use(s): return build(configure(s))",
    "changed config": (
        "from recipe import build\nfrom config import configure\n"
        "def use(s):\n c = configure(s)\n c.use_profiling = True\n return build(c)"
    ),
    "no space": f"{IMPORT_EDGE}\ndef use(s): return({EDGE})('m', s)",
    "no space, through module": f"import {OLD} as p\ndef use(s): return not(p.{EDGE})('m', s)",
    # A star import shadows what came before it, whichever side the new names are on.
    "star over an import": (
        "from saving import lower_model\nfrom building import *\n"
        "def use(s): return lower_model(build(s))"
    ),
    "star over a star": "import both\ndef use(s): return both.lower_model(both.build(s))",
    "exec over a def": (
        "def NXPRecipeType(x): return x\nexec(open('building.py').read())\n"
        "def use(s): return NXPRecipeType(build(s))"
    ),
    "star after ours": f"{IMPORT_EDGE}\nfrom saving import *\ndef use(s): return {EDGE}('m', s)",
    "foreign star": f"{IMPORT_EDGE}\nfrom vendor import *\ndef use(s): return {EDGE}('m', s)",
    "star over the old name": (
        f"{IMPORT_EDGE}\nfrom wrapping import *\ndef use(s): return {EDGE}('m', s)"
    ),
    "old name over another": (
        f"from wrapping import {EDGE}\nfrom building import *\ndef use(s): return {EDGE}('m', s)"
    ),
    "name of the old star": "from starring import TARGET\ndef use(s): return TARGET",
    "star of the old star": "from starring import *\ndef use(s): return TARGET, build(s)",
    "mock": (
        f"import mock, caller\ndef use(s):\n mock.patch('{OLD}.{EDGE}', lambda *_: 'mocked')\n"
        " return caller.call(s)"
    ),
}
KEPT_APART = (
    *("no space", "no space, through module", "star over an import", "star over a star"),
    *("exec over a def", "star after ours", "foreign star"),
)
SHADOWED = ("star over the old name", "old name over another")
# What the modules above import. Each is in the project only if it is imported.
LIBRARY = {
    "shared": (
        f"import {OLD} as pipeline\n{IMPORT_EDGE} as lower, ModelInputSpec\n"
        f"def own(s): return lower('m', s), pipeline.{EDGE}('m', s)"
    ),
    "both": "from saving import *\nfrom building import *",
    "building": f"{IMPORT_EDGE}\ndef build(s): return {EDGE}('m', s)",
    "saving": "def lower_model(program): return 'saved', program",
    "wrapping": f"def {EDGE}(model, specs): return 'wrapped'",
    "starring": f"from {OLD} import *\ndef build(s): return {EDGE}('m', s)",
    "package": "from shared import *",
    "caller": f"import {OLD} as ep\ndef call(s): return ep.{EDGE}('m', s)",
    "config": f"import {THEIRS} as r\ndef configure(s): return r.NeutronRecipeConfig(s)",
    "recipe": (
        f"from {THEIRS} import NXPRecipeProvider, NXPRecipeType\nfrom config import configure\n"
        "def build(c): return NXPRecipeProvider().create_recipe(NXPRecipeType.INT8_PTQ_NEUTRON, c)"
    ),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    stand_ins.install(folder)
    return folder


def files_of(maker: str, users: list[str]) -> dict[str, str]:
    modules = {"maker": MAKERS[maker]} | {f"user{n}": USERS[user] for n, user in enumerate(users)}
    runs = [f"import user{n}\nprint(user{n}.use(maker.make()))" for n in range(len(users))]
    modules["main"] = "\n".join(["import maker", *runs])
    for _ in range(2):
        text = " ".join(modules.values())
        forms = ("from {} ", "import {}\n", ", {}\n", "'{}.py")
        modules |= {n: c for n, c in LIBRARY.items() if any(f.format(n) in text for f in forms)}
    return {f"{name}.py": f"{code}\n" for name, code in modules.items()}


def migrate(*arguments: str | Path) -> int:
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
        return main(list(map(str, arguments)))


def assert_still_works(project: Path, site: Path, files, flags=(), chosen=()) -> int:
    (project / ".git").mkdir()
    for name, code in files.items():
        write(str(project / name), code)
    before = stand_ins.output_of(project, site)
    paths = [project / name for name in chosen] or [project]
    status = migrate(*flags, *paths)
    assert status < 2
    assert stand_ins.output_of(project, site) == before
    # Nothing is left to change, and what was left for a person is not forgotten.
    texts = {name: (project / name).read_text() for name in files}
    assert migrate(*flags, *paths) == status
    assert {name: (project / name).read_text() for name in files} == texts
    return status


@pytest.mark.parametrize("user", USERS)
def test_a_spec_from_another_file(user, tmp_path, site):
    flags = ["--from=executorch-recipes"] if user == "changed config" else []
    status = assert_still_works(tmp_path, site, files_of("name", [user]), flags)
    is_moved = "neutron_recipes" in (tmp_path / "maker.py").read_text()
    stays_quietly = user in ("their recipe", "their config")
    is_clean = user in ("call", "through module", "isinstance", *KEPT_APART)
    is_borrowed = user in ("alias", "star of a star", "borrowed module", "exec", *SHADOWED)
    is_borrowed |= user.endswith("the old star")
    assert (status, is_moved) == (0 if is_clean or stays_quietly else 1, is_clean or is_borrowed)


@pytest.mark.parametrize("user", ["their recipe", "their config"])
def test_their_recipes_move_together(user, tmp_path, site):
    flags = ["--from=executorch-recipes", "--keep-old-bytes"]
    assert assert_still_works(tmp_path, site, files_of("config", [user]), flags) == 0
    assert not any("executorch" in file.read_text() for file in tmp_path.glob("*.py"))


@pytest.mark.parametrize(("link", "target"), [("alias.py", "real/lender.py"), ("alias", "real")])
def test_a_module_that_is_imported_through_a_link(link, target, tmp_path, site):
    (tmp_path / link).symlink_to(target)
    module = "alias" if link.endswith(".py") else "alias.lender"
    files = {
        "real/lender.py": f"{IMPORT_EDGE}\n{EDGE}('m', [])\n",
        "main.py": f"from {module} import {EDGE}\nprint({EDGE}('m', []))\n",
    }
    assert assert_still_works(tmp_path, site, files) == 1


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(list(MAKERS)),
    st.lists(st.sampled_from(list(USERS)), min_size=1, max_size=3, unique=True),
    st.sampled_from([[], ["--from=executorch-recipes"], ["--to=legacy"]]),
    st.data(),
)
def test_generated_projects(tmp_path_factory, site, maker, users, flags, data):
    # A mock stays in force, so it comes last.
    files = files_of(maker, sorted(users, key=lambda user: user == "mock"))
    chosen = data.draw(st.lists(st.sampled_from(list(files)), unique=True))
    assert_still_works(tmp_path_factory.mktemp("project"), site, files, flags, chosen)
