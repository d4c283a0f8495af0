"""Code for ExecuTorch 1.6's own recipes does the same after `--from executorch-recipes`."""

import dataclasses
import importlib
import runpy
from pathlib import Path

import pytest

import neutron_recipes
from neutron_migrate.cli import main
from neutron_migrate.model import api
from support.judging import program_sqnr

theirs = pytest.importorskip(api.THEIR_RECIPES, reason="ExecuTorch 1.5 has no Neutron recipes")

SETTINGS = f"""
from {api.THEIR_RECIPES} import NeutronRecipeConfig
from {api.PIPELINE} import ModelInputSpec

config = NeutronRecipeConfig([ModelInputSpec((1, 16))])
"""
PROGRAM = f"""
import runpy

import torch
from {api.THEIR_RECIPES} import NXPRecipeType
from {api.THEIR_RECIPES}.nxp_recipe_provider import NEUTRON_RECIPE_CONFIG_KEY
from executorch.export import ExportRecipe, export

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.ReLU()).eval()
data = [(torch.randn(1, 16),) for _ in range(8)]
options = {{NEUTRON_RECIPE_CONFIG_KEY: runpy.run_path("settings.py")["config"]}}
recipe = ExportRecipe.get_recipe(NXPRecipeType.INT8_PTQ_NEUTRON, **options)
recipe.quantization_recipe.calibration_inputs_fn = lambda: data
prepared = []
recipe.quantization_recipe.post_prepare_passes.append(lambda m: prepared.append(m) or m)
# If this example were calibrated on, it would spoil the ranges.
session = export(model, [(torch.full((1, 16), 1000.0),)], recipe)
"""


def test_same_bytes_after_migration():
    Path("settings.py").write_text(SETTINGS)
    Path("program.py").write_text(PROGRAM)
    before = runpy.run_path("program.py")
    assert main(["--from=executorch-recipes", "."]) == 0
    assert not any("backends.nxp" in file.read_text() for file in Path().glob("*.py"))
    after = runpy.run_path("program.py")
    assert after["session"].get_pte_buffer() == before["session"].get_pte_buffer()
    assert len(after["prepared"]) == 1
    assert program_sqnr(after["session"], after["model"], after["data"]) > 30


@pytest.mark.parametrize("package", [theirs, neutron_recipes], ids=["theirs", "ours"])
@pytest.mark.parametrize("options", [{}, {"neutron_recipe_config": None}])
def test_a_missing_config_is_a_key_error(package, options):
    with pytest.raises(KeyError, match="neutron_recipe_config"):
        package.NXPRecipeProvider().create_recipe(package.NXPRecipeType.INT8_PTQ_NEUTRON, **options)


def test_the_codemods_tables_match_their_modules():
    for module, names in api.THEIR_MODULES.items():
        assert names <= set(vars(importlib.import_module(module)))
        assert names <= set(neutron_recipes.__all__)
    assert api.THEIR_MODULES[api.THEIR_RECIPES] == set(theirs.__all__)


def test_ours_has_their_fields_in_their_order_and_their_recipe_types():
    their_fields, our_fields = (
        [(field.name, field.default) for field in dataclasses.fields(package.NeutronRecipeConfig)]
        for package in (theirs, neutron_recipes)
    )
    assert our_fields[: len(their_fields)] == their_fields
    assert {name for name, _ in their_fields} == {*api.CONFIG_FIELDS, "target"}
    for member in theirs.NXPRecipeType:
        assert neutron_recipes.NXPRecipeType[member.name].value == member.value
