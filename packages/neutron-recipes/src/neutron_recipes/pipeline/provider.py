"""The recipe provider."""

from collections.abc import Sequence
from typing import Any

from executorch.export import (
    BackendRecipeProvider,
    ExportRecipe,
    RecipeType,
)

from neutron_recipes.errors import ConfigTypeError, MissingConfigError
from neutron_recipes.options.config import check_config
from neutron_recipes.options.recipe_type import BACKEND_NAME, NXPRecipeType
from neutron_recipes.pipeline.adapter import Adapter
from neutron_recipes.pipeline.plan import new_recipe
from neutron_recipes.upstream.recipe_fields import call_before_capture

NEUTRON_RECIPE_CONFIG_KEY = "neutron_recipe_config"


class NXPRecipeProvider(BackendRecipeProvider):
    """Builds the Neutron recipes."""

    @property
    def backend_name(self) -> str:
        return BACKEND_NAME

    def get_supported_recipes(self) -> Sequence[RecipeType]:
        return list(NXPRecipeType)

    def create_recipe(self, recipe_type: RecipeType, **kwargs: Any) -> ExportRecipe | None:
        if not isinstance(recipe_type, NXPRecipeType):
            return None
        is_missing = kwargs.get(NEUTRON_RECIPE_CONFIG_KEY) is None
        if is_missing or len(kwargs) > 1:
            raise (MissingConfigError if is_missing else ConfigTypeError)(
                f"A Neutron recipe takes one option, {NEUTRON_RECIPE_CONFIG_KEY}="
                f"NeutronRecipeConfig(...), which holds all others; got {sorted(kwargs)}."
            )
        config = check_config(kwargs[NEUTRON_RECIPE_CONFIG_KEY])
        recipe, adapter = new_recipe(recipe_type, config), Adapter(recipe_type, config)
        call_before_capture(recipe, adapter.before_capture)
        recipe.lowering_recipe.edge_transform_passes = [adapter.before_lowering]
        return recipe
