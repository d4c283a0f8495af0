"""Refuses combinations of recipes, and pipelines, that would give a wrong program."""

from collections.abc import Collection, Sequence
from typing import Any

from executorch.export import ExportRecipe, StageType

from neutron_recipes import upstream
from neutron_recipes.errors import CombinationError
from neutron_recipes.quantization.quantizer import QuantizerSlot

ONE_NEUTRON_RECIPE = "use only one Neutron recipe, and put all of its options in one config"
QAT_NEEDS_FLOAT_PARTNER = (
    "Neutron QAT cannot be combined with another recipe's PTQ: use a Neutron PTQ recipe, or the "
    "other backend's FP32 recipe"
)


def check_combination(recipe: ExportRecipe, own_partitioners: Sequence[Any], trains: bool) -> None:
    quantization = recipe.quantization_recipe
    slots = [isinstance(each, QuantizerSlot) for each in quantization.quantizers]
    if sum(slots) > 1:
        raise CombinationError(f"These recipes cannot be combined: {ONE_NEUTRON_RECIPE}.")
    partitioners = recipe.lowering_recipe.partitioners
    if not slots[0] or (own_partitioners and partitioners[:1] != own_partitioners):
        raise CombinationError(
            "The Neutron recipe must come first, or the other backend takes the NPU's operators. "
            "Write ExportRecipe.combine([neutron_recipe, other_recipe])."
        )
    if quantization.train_fn is not None:
        raise CombinationError(
            "Another recipe has a train_fn, which would not run. Move it to NeutronRecipeConfig."
        )
    check_no_torchao_recipe(recipe)
    transforms = upstream.foreign_source_transforms(recipe)
    if transforms and trains and not recipe.source_transform_in_place:
        raise CombinationError(
            "Another recipe transforms a copy of the model, so train_fn would not train your "
            "parameters. Set source_transform_in_place = True on the combined recipe."
        )


def check_no_torchao_recipe(recipe: ExportRecipe) -> None:
    if any(hasattr(each, "ao_base_config") for each in upstream.foreign_source_transforms(recipe)):
        raise CombinationError(
            "Neutron cannot run the weights that a torchao recipe quantizes. Combine it with the "
            "other backend's FP32 or PT2E static int8 recipe instead."
        )


def check_stages(stages: Collection[StageType]) -> None:
    lowers = StageType.TO_EDGE_TRANSFORM_AND_LOWER in stages
    if StageType.TO_EDGE in stages or lowers != (
        StageType.EDGE_PROGRAM_MANAGER_TRANSFORM in stages
    ):
        raise CombinationError(
            "A Neutron recipe lowers with TO_EDGE_TRANSFORM_AND_LOWER followed by "
            "EDGE_PROGRAM_MANAGER_TRANSFORM. Put both in pipeline_stages, or leave them unset."
        )
