"""Code for ExecuTorch 1.6's own recipes."""

from pathlib import Path
from typing import Any

import pytest

from migrate.helpers import (
    BEFORE,
    OLD,
    THEIRS,
    assert_migrates,
    assert_unchanged,
    labels,
    migrate,
    write,
)

PROVIDER = f"{THEIRS}.nxp_recipe_provider"
IMPORT = f"from {THEIRS} import NeutronRecipeConfig, NXPRecipeType"
OURS = "from neutron_recipes import NeutronRecipeConfig, NXPRecipeType"
USE = "get_recipe(NXPRecipeType.INT8_PTQ_NEUTRON, neutron_recipe_config=NeutronRecipeConfig(s))\n"
HELPERS = f"from {OLD} import ModelInputSpec, get_default_quantizer"
WITH_SPEC = f"{IMPORT}\n{HELPERS}\ns = [ModelInputSpec(x)]\n{USE}"
MOVE: dict[str, Any] = {"from_their_recipes": True, "line_length": 120}


def test_without_the_flag_it_stays_whole_and_gets_one_note(report):
    for name in ("a.py", "b.py"):
        write(name, WITH_SPEC)
    result = report(".")
    assert (result["status"], result["changed"], result["remarks"]) == (0, [], [(None, "NM004")])
    assert result["notes"][0]["message"].endswith("in a.py, b.py")


def test_old_calls_beside_it_get_other_names():
    result, _ = migrate(f"{IMPORT}\n{BEFORE}{USE}", line_length=200)
    assert result.decode().splitlines()[0::3] == [IMPORT, USE.strip()]
    assert (
        b"lower_model(m, RecipeNXPRecipeType.INT8_PTQ_NEUTRON, RecipeNeutronRecipeConfig(s, ...))"
        in result
    )


def test_with_the_flag_all_parts_move(report):
    write("a.py", WITH_SPEC)
    result = report("--from", "executorch-recipes", ".")
    assert (result["status"], result["remarks"]) == (0, [(None, "NM003"), (None, "NM005")])
    assert "executorch" not in Path("a.py").read_text()
    assert report("--from", "executorch-recipes", "--check", ".")["status"] == 0


@pytest.mark.parametrize(
    ("statement", "prefix"),
    [
        (IMPORT, ""),
        (f"from {THEIRS} import *", ""),
        (
            f"from {PROVIDER} import NeutronRecipeConfig\n"
            f"from {THEIRS}.nxp_recipe_types import NXPRecipeType",
            "",
        ),
        (f"import {THEIRS} as r", "r."),
        (f"import {THEIRS}", f"{THEIRS}."),
        (f"import {PROVIDER}", f"{PROVIDER}."),
        (f"from {THEIRS} import nxp_recipe_provider as p", "p."),
        ("from executorch.backends.nxp import recipes", "recipes."),
    ],
)
def test_every_import_form(statement, prefix):
    use = USE.replace("NXPR", f"{prefix}NXPR").replace("NeutronR", f"{prefix}NeutronR")
    code = f"{statement}\n{use}"
    assert_migrates(code, f"{OURS}\n{USE}", **MOVE)
    assert_unchanged(code)


def test_an_import_that_only_registers_the_provider():
    code = f"import {THEIRS}  # noqa: F401\n"
    assert_migrates(code, code.replace(THEIRS, "neutron_recipes"), **MOVE)


def test_a_private_import_stays_and_is_reported():
    findings = assert_migrates(
        f"from {PROVIDER} import _wrap_exir_pass, ModelInputSpec, NEUTRON_RECIPE_CONFIG_KEY\n",
        f"from {PROVIDER} import _wrap_exir_pass\n"
        "from neutron_recipes import ModelInputSpec, NEUTRON_RECIPE_CONFIG_KEY\n",
        "NM202",
        **MOVE,
    )
    assert "_wrap_exir_pass" in findings.diagnostics[0].message


def exporting(spec: str, example: str) -> str:
    recipe = USE.replace("Config(s)", f"Config({spec})")
    return (
        f"SHAPE = (1, 3, 8, 8)\nrecipe = {recipe}export(m, [({example},)], export_recipe=recipe)\n"
    )


@pytest.mark.parametrize(
    "code",
    [
        "config = NeutronRecipeConfig(s)\nconfig.target = 'imxrt700'",
        "def tune(config): config.use_profiling = True",
        "config = NeutronRecipeConfig(s)\nsetattr(config, name, value)",
        "class Mine(NeutronRecipeConfig): pass",
        "recipe_registry.get_supported_recipes('nxp')",
        "NeutronRecipeConfig([])",
        exporting("(1, 3, 32, 32)", "torch.randn(SHAPE)"),
        exporting("SHAPE", "torch.randint(0, 9, SHAPE)"),
        exporting("[SHAPE]", "torch.ones(1, 3, 8, 8).to(memory_format=torch.channels_last)"),
        exporting("[ModelInputSpec(SHAPE)]", "torch.rand(SHAPE), torch.rand(SHAPE)"),
    ],
)
def test_what_ours_would_refuse_stays_and_is_reported(code):
    assert_unchanged(f"{IMPORT}\n{code}\n", "NM209", **MOVE)


@pytest.mark.parametrize(
    "code",
    [
        "self.input_spec = s\nnode.target = t",
        "config.use_profiling = True  # neutron-migrate: skip",
        exporting("SHAPE", "torch.randn(1, 3, 8, 8)"),
        exporting("[ModelInputSpec(SHAPE, torch.long)]", "torch.randint(9, SHAPE)"),
        exporting("SHAPE", "load()"),
    ],
)
def test_what_ours_accept(code):
    assert_migrates(f"{IMPORT}\n{code}\n", f"{OURS}\n{code}\n", **MOVE)


def test_one_part_that_stays_holds_the_others(report):
    write("config.py", f"from {THEIRS} import NeutronRecipeConfig  # neutron-migrate: skip\n")
    write(
        "run.py",
        f"from {THEIRS} import NXPRecipeType\nfrom config import NeutronRecipeConfig\n{USE}",
    )
    write("unrelated.py", f"{IMPORT}\n{USE}")
    result = report("--from=executorch-recipes", ".")
    assert (result["problems"], result["changed"]) == ([("run.py", "NM210")], ["unrelated.py"])


@pytest.mark.parametrize(
    ("code", "label"),
    [
        (f"patch('{PROVIDER}.handle_kernel_selection')", "NM201"),
        (f"import_module('{THEIRS}')", "NM206"),
    ],
)
def test_strings_that_name_their_modules(code, label):
    assert_unchanged(code, label, **MOVE)
    assert_unchanged(code)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("s", "s, keep_old_bytes=True"),
        ("target=t, *more, **options", "target=t, *more, **options, keep_old_bytes=True"),
        ("f(x) for x in s", "(f(x) for x in s), keep_old_bytes=True"),
        ("\n    s,  # why\n", "\n    s,  # why\n    keep_old_bytes=True,\n"),
    ],
)
def test_keep_old_bytes(before, after):
    rest = "isinstance(c, NeutronRecipeConfig)\n"
    assert_migrates(
        f"{IMPORT}\nc = NeutronRecipeConfig({before})\n{rest}",
        f"{OURS}\nc = NeutronRecipeConfig({after})\n{rest}",
        keep_old_bytes=True,
        **MOVE,
    )


def test_keep_old_bytes_cannot_reach_a_config_that_is_made_elsewhere():
    _, findings = migrate(
        f"{IMPORT}\npartial(NeutronRecipeConfig, s)\n", keep_old_bytes=True, **MOVE
    )
    assert (findings.has_changes, sorted(labels(findings))) == (False, ["NM102", "NM210"])
