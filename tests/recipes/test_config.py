import dataclasses
import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.export import ExportRecipe
from torch.fx.passes.infra.pass_base import PassBase

import neutron_recipes
from neutron_recipes import (
    InputSpecError,
    ModelInputSpec,
    NeutronError,
    NeutronRecipeConfig,
    NXPRecipeProvider,
    NXPRecipeType,
    export_model,
    get_example_input,
    to_model_input_spec,
)
from support import models
from support.models import IMAGE, VECTOR
from support.programs import PTQ, PTQ_CPU, QAT, QAT_CPU
from support.reference import old


@pytest.mark.parametrize(
    "spec",
    [
        IMAGE,
        list(IMAGE),
        torch.Size(IMAGE),
        np.array(IMAGE),
        [IMAGE],
        (list(IMAGE),),
        ModelInputSpec(IMAGE),
        iter([ModelInputSpec(list(IMAGE))]),
        old.ModelInputSpec(IMAGE),
    ],
)
def test_forms_of_one_input_spec(spec):
    config = dataclasses.replace(NeutronRecipeConfig(spec))
    assert config.input_spec_for() == (ModelInputSpec(IMAGE),)


def test_several_inputs_in_mixed_forms():
    specs = to_model_input_spec((torch.Size(IMAGE), ModelInputSpec(VECTOR, torch.int64)))
    assert specs == (ModelInputSpec(IMAGE), ModelInputSpec(VECTOR, torch.int64))


def test_example_input_has_the_layout():
    (example,) = get_example_input([ModelInputSpec(IMAGE, dim_order=torch.channels_last)])
    assert example.dim_order() == (0, 2, 3, 1)


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        ((), ValueError, "empty"),
        ((1, -1), ValueError, r"\(1, -1\)"),
        ((1, None), TypeError, "shape of ints"),
        ([(1, 2.0)], TypeError, "shape of ints"),
        ("1,3", TypeError, "'1,3'"),
        (torch.ones(2), TypeError, r"use its \.shape"),
        (ModelInputSpec(VECTOR, "float32"), TypeError, "torch.dtype"),
        (ModelInputSpec(VECTOR, dim_order=torch.channels_last), ValueError, "4 dimensions"),
        (ModelInputSpec(IMAGE, dim_order=torch.preserve_format), ValueError, "dim_order"),
    ],
)
def test_bad_input_specs(spec, error, message):
    with pytest.raises(error, match=message) as raised:
        NeutronRecipeConfig(spec)
    assert isinstance(raised.value, NeutronError)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "imxrt600"}, ValueError, "imxrt700"),
        ({"target": 700}, TypeError, "target"),
        ({"compiler": "board"}, ValueError, "'board'"),
        ({"intermediates_dir": True}, TypeError, "intermediates_dir"),
        ({"intermediates_dir": ""}, ValueError, "empty path"),
        ({"use_profiling": "False"}, TypeError, "use_profiling"),
        ({"train_fn": True}, TypeError, "train_fn"),
        ({"get_calibration_inputs_fn": {"forward": []}}, TypeError, "get_calibration_inputs_fn"),
        ({"custom_delegation_options": {}}, TypeError, "CustomDelegationOptions"),
        ({"calibration_data": ""}, ValueError, "empty path"),
        ({"calibration_data": len}, TypeError, "use get_calibration_inputs_fn"),
        ({"calibration_data": [], "get_calibration_inputs_fn": len}, ValueError, "not both"),
        ({"post_prepare_passes": [PassBase]}, TypeError, "pass objects"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message) as raised:
        NeutronRecipeConfig(IMAGE, **options)
    assert isinstance(raised.value, NeutronError)


def test_config_is_frozen_and_keeps_its_fields_as_given():
    names = ["aten::relu"]
    config = NeutronRecipeConfig(IMAGE, operators_not_to_delegate=names, post_train_passes=None)
    assert (config.input_spec, config.operators_not_to_delegate) == (IMAGE, ["aten::relu"])
    assert dataclasses.replace(config) == config
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.target = "other"


def test_compiler_defaults_to_the_environment(monkeypatch):
    assert NeutronRecipeConfig(IMAGE).compiler == "auto"
    monkeypatch.setenv("NEUTRON_COMPILER", "host")
    assert NeutronRecipeConfig(IMAGE).compiler == "host"
    assert NeutronRecipeConfig(IMAGE, compiler="sdk").compiler == "sdk"


def test_positional_fields_are_those_of_executorch():
    theirs = pytest.importorskip("executorch.backends.nxp.recipes.nxp_recipe_provider")

    def positional(cls):
        return [(each.name, each.default) for each in dataclasses.fields(cls) if not each.kw_only]

    assert positional(NeutronRecipeConfig) == positional(theirs.NeutronRecipeConfig)
    assert neutron_recipes.NEUTRON_RECIPE_CONFIG_KEY == theirs.NEUTRON_RECIPE_CONFIG_KEY


@pytest.mark.parametrize(
    ("use_qat", "delegate", "expected"),
    [(False, True, PTQ), (None, 0, PTQ_CPU), (1, True, QAT), (True, False, QAT_CPU)],
)
def test_recipe_type_from_flags(use_qat, delegate, expected):
    assert NXPRecipeType.from_flags(use_qat=use_qat, delegate_to_npu=delegate) is expected


def test_provider_offers_the_four_types_and_no_other():
    provider = NXPRecipeProvider()
    assert set(provider.get_supported_recipes()) == {PTQ, PTQ_CPU, QAT, QAT_CPU}
    assert provider.create_recipe("other") is None


@pytest.mark.parametrize(
    "options",
    [{}, {"neutron_recipe_config": IMAGE}, {"neutron_recipe_config": None, "target": "imxrt700"}],
)
def test_get_recipe_needs_exactly_the_config(options):
    with pytest.raises(TypeError, match="NeutronRecipeConfig"):
        ExportRecipe.get_recipe(PTQ, **options)


def test_export_model_checks_its_arguments():
    config = NeutronRecipeConfig(VECTOR)
    with pytest.raises(TypeError, match="NXPRecipeType"):
        export_model(models.linear(), "ptq", config)
    with pytest.raises(TypeError, match="NeutronRecipeConfig"):
        export_model(models.linear(), PTQ, VECTOR)
    with pytest.raises(TypeError, match="combine_with"):
        export_model(models.linear(), PTQ, config, combine_with=[None])


def test_errors_share_a_base_class_and_have_a_built_in_one():
    classes = (each for each in vars(neutron_recipes).values() if isinstance(each, type))
    errors = [cls for cls in classes if issubclass(cls, Exception) and not issubclass(cls, Warning)]
    assert InputSpecError in errors
    for error in set(errors) - {NeutronError}:
        assert issubclass(error, NeutronError)
        assert issubclass(error, (ValueError, TypeError, RuntimeError, OSError, ImportError))


def test_the_product_does_not_import_what_it_replaces():
    for package in ("neutron_recipes", "neutron_legacy"):
        root = Path(importlib.import_module(package).__file__).parent
        for file in root.rglob("*.py"):
            assert "nxp.tests" not in file.read_text(), file
            assert "nxp.recipes" not in file.read_text(), file
