"""The codemod cannot import torch, so it keeps tables. They must match the real thing."""

import inspect

import pytest

import neutron_legacy
import neutron_recipes
from neutron_migrate.analysis.recipe_call import PARAMETERS
from neutron_migrate.model import api
from support.reference import old


def parameters(function):
    return inspect.signature(function).parameters


@pytest.mark.parametrize("module", [old, neutron_legacy], ids=["executorch", "legacy"])
@pytest.mark.parametrize("function", api.CURRENT)
def test_signatures(module, function):
    real = parameters(getattr(module, function))
    assert api.CURRENT[function] == tuple(real)
    flags = {name for name, parameter in real.items() if isinstance(parameter.default, bool)}
    assert api.BOOLEAN_PARAMETERS & set(real) == flags


@pytest.mark.parametrize("function", api.CURRENT)
def test_each_old_parameter_has_a_place_with_the_same_default(function):
    places = {
        **parameters(neutron_recipes.NeutronRecipeConfig),
        **parameters(neutron_recipes.NXPRecipeType.from_flags),
    }
    for name, parameter in list(parameters(getattr(old, function)).items())[1:]:
        place = places["calibration_data" if name == "dataset_dir" else name]
        if isinstance(parameter.default, bool | str | None):
            assert place.default == parameter.default, name


@pytest.mark.parametrize("successor", api.SUCCESSORS.values())
def test_successors(successor):
    assert tuple(parameters(getattr(neutron_recipes, successor)))[:3] == PARAMETERS


def test_every_name_of_the_old_module_has_a_home():
    defined = {n for n, v in vars(old).items() if getattr(v, "__module__", None) == old.__name__}
    assert defined <= api.LEGACY_NAMES
    assert all(hasattr(neutron_legacy, name) for name in api.LEGACY_NAMES)
    assert set(api.RECIPE_HELPERS.values()) <= set(neutron_recipes.__all__)
