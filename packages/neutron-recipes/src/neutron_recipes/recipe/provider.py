"""The recipe provider."""

import logging
from collections.abc import Sequence
from typing import Any

from executorch.exir import ExecutorchBackendConfig
from executorch.export import (
    BackendRecipeProvider,
    ExportRecipe,
    LoweringRecipe,
    QuantizationRecipe,
    RecipeType,
)

from neutron_recipes import upstream
from neutron_recipes.errors import ConfigTypeError
from neutron_recipes.options.config import NeutronRecipeConfig, check_config
from neutron_recipes.options.recipe_type import BACKEND_NAME, NXPRecipeType
from neutron_recipes.pipeline.combination import ONE_NEUTRON_RECIPE, QAT_NEEDS_FLOAT_PARTNER
from neutron_recipes.quantization.quantizer import QuantizerSlot
from neutron_recipes.recipe.adapter import NeutronPipeline

logger = logging.getLogger(__name__)

NEUTRON_RECIPE_CONFIG_KEY = "neutron_recipe_config"


def executorch_backend_config() -> ExecutorchBackendConfig:
    """The config with which `lower_model(...).to_executorch()` gives `export_model`'s bytes."""
    return ExecutorchBackendConfig(extract_delegate_segments=False)


class NXPRecipeProvider(BackendRecipeProvider):
    """Builds the Neutron recipes.

    Alone, a recipe gives the same bytes as ExecuTorch's `to_quantized_executorch_program`, except
    where that function makes a wrong program without saying so. See docs/migration.md.
    """

    @property
    def backend_name(self) -> str:
        return BACKEND_NAME

    def get_supported_recipes(self) -> Sequence[RecipeType]:
        return list(NXPRecipeType)

    def create_recipe(self, recipe_type: RecipeType, **kwargs: Any) -> ExportRecipe | None:
        if not isinstance(recipe_type, NXPRecipeType):
            return None
        if set(kwargs) != {NEUTRON_RECIPE_CONFIG_KEY}:
            raise ConfigTypeError(
                f"A Neutron recipe takes one option, {NEUTRON_RECIPE_CONFIG_KEY}="
                f"NeutronRecipeConfig(...), which holds all others; got {sorted(kwargs)}."
            )
        config = check_config(kwargs[NEUTRON_RECIPE_CONFIG_KEY])
        if config.train_fn is not None and not recipe_type.is_qat:
            logger.warning("train_fn is not called: %s is not a QAT recipe.", recipe_type.name)
        return _build(recipe_type, config)


def _build(recipe_type: NXPRecipeType, config: NeutronRecipeConfig) -> ExportRecipe:
    pipeline = NeutronPipeline(recipe_type, config)
    recipe = ExportRecipe(
        name=recipe_type.value,
        quantization_recipe=QuantizationRecipe(
            quantizers=[QuantizerSlot()],
            is_qat=recipe_type.is_qat and upstream.explained_flag(True, QAT_NEEDS_FLOAT_PARTNER),
        ),
        lowering_recipe=LoweringRecipe(
            partitioners=list(pipeline.partitioners),
            edge_transform_passes=[pipeline.before_partitioning],
            edge_manager_transform_passes=[pipeline.after_partitioning],
            edge_compile_config=upstream.edge_compile_config(),
        ),
        executorch_backend_config=executorch_backend_config(),
        source_transform_in_place=upstream.exclusive_flag(ONE_NEUTRON_RECIPE),
    )
    upstream.add_version_specific_fields(
        recipe,
        before_quantization=pipeline.before_quantization,
        pre_partitioning_callback=pipeline.callback,
        generate_etrecord=config.use_profiling,
    )
    return recipe
