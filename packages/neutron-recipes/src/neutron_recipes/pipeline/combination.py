"""Neutron beside other backends' recipes: what is refused, and who partitions when."""

from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

from executorch.export import ExportRecipe, RecipeType, StageType
from torch.export import ExportedProgram

from neutron_recipes.errors import CombinationError, ConfigTypeError
from neutron_recipes.lowering.fusing import FollowingPartitioner
from neutron_recipes.lowering.partitioning import MethodPartitioner, partitioner_for_method
from neutron_recipes.options.hooks import call_hook
from neutron_recipes.pipeline.plan import Plan
from neutron_recipes.quantization.float_partitioner import SparingFloatLayers
from neutron_recipes.quantization.quantizer import QuantizerSlot
from neutron_recipes.upstream.recipe_fields import (
    foreign_source_transforms,
    pre_partitioning_callback,
)

OtherRecipes: TypeAlias = ExportRecipe | RecipeType | Iterable[ExportRecipe | RecipeType]


def combine(own: ExportRecipe, combine_with: OtherRecipes) -> ExportRecipe:
    others = []
    for other in combine_with if isinstance(combine_with, Iterable) else [combine_with]:
        if not isinstance(other, (ExportRecipe, RecipeType)):
            raise ConfigTypeError(f"combine_with takes recipes or recipe types; got {other!r}.")
        others.append(ExportRecipe.get_recipe(other) if isinstance(other, RecipeType) else other)
    quantizations = [each.quantization_recipe for each in others if each.quantization_recipe]
    if own.quantization_recipe.is_qat and not all(each.is_qat for each in quantizations):
        raise CombinationError(
            "Neutron QAT cannot be combined with another recipe's PTQ: use a Neutron PTQ recipe, "
            "or the other backend's FP32 recipe."
        )
    # `combine` demands that all agree on this, and either value suits us.
    own.source_transform_in_place = any(each.source_transform_in_place for each in others)
    try:
        return ExportRecipe.combine([own, *others])
    except ValueError as error:
        raise CombinationError(f"combine_with: {error}") from error


def check_combination(plan: Plan) -> None:
    quantization = plan.recipe.quantization_recipe
    slots = [isinstance(each, QuantizerSlot) for each in quantization.quantizers]
    if sum(slots) > 1:
        raise CombinationError(
            "These recipes cannot be combined: use only one Neutron recipe, and put all of its "
            "options in one config."
        )
    partitioners = plan.recipe.lowering_recipe.partitioners or ()
    is_first = not plan.recipe_type.delegates or plan.neutron is next(iter(partitioners), False)
    if not slots[0] or not is_first:
        raise CombinationError(
            "The Neutron recipe must come first, or the other backend takes the NPU's operators. "
            "Write ExportRecipe.combine([neutron_recipe, other_recipe])."
        )
    if plan.config.cpu_kernels == "cortex-m" and _has_xnnpack(partitioners):
        raise CombinationError(
            "cpu_kernels='cortex-m' cannot be combined with XNNPACK, which does not run on a "
            "Cortex-M. Leave one of the two out."
        )
    if quantization.train_fn is not None:
        raise CombinationError(
            "Another recipe has a train_fn, which would not run. Move it to NeutronRecipeConfig."
        )
    transforms = foreign_source_transforms(plan.recipe)
    if any(hasattr(each, "ao_base_config") for each in transforms):
        raise CombinationError(
            "Neutron cannot run the weights that a torchao recipe quantizes. Combine it with the "
            "other backend's FP32 or PT2E static int8 recipe instead."
        )
    trains = plan.recipe_type.is_qat and plan.config.train_fn is not None
    if transforms and trains and not plan.recipe.source_transform_in_place:
        raise CombinationError(
            "Another recipe transforms a copy of the model, so train_fn would not train your "
            "parameters. Set source_transform_in_place = True on that recipe."
        )


def _has_xnnpack(partitioners: Any) -> bool:
    lists = partitioners.values() if isinstance(partitioners, dict) else [partitioners]
    specs = (getattr(each, "delegation_spec", None) for listed in lists for each in listed)
    return any(getattr(spec, "backend_id", None) == "XnnpackBackend" for spec in specs)


def check_stages(stages: Collection[StageType]) -> None:
    lowers = StageType.TO_EDGE_TRANSFORM_AND_LOWER in stages
    if StageType.TO_EDGE in stages or lowers != (
        StageType.EDGE_PROGRAM_MANAGER_TRANSFORM in stages
    ):
        raise CombinationError(
            "A Neutron recipe lowers with TO_EDGE_TRANSFORM_AND_LOWER followed by "
            "EDGE_PROGRAM_MANAGER_TRANSFORM. Put both in pipeline_stages, or leave them unset, "
            "and add to the recipe's edge_manager_transform_passes instead of clearing them."
        )


def partitioners_by_method(
    plan: Plan, programs: dict[str, ExportedProgram]
) -> dict[str, list[Any]]:
    """Neutron's and then the others', once every recipe's callback has seen them."""
    config, template = plan.config, plan.neutron
    neutron = {
        method: partitioner_for_method(template, program, method if len(programs) > 1 else None)
        for method, program in programs.items()
        if template
    }
    declared = plan.recipe.lowering_recipe.partitioners or []
    if isinstance(declared, dict):
        others = declared
        flat = [each for partitioners in declared.values() for each in partitioners]
    else:
        flat = [each for each in declared if each is not template]
        others = dict.fromkeys(programs, flat)

    for callback in (config.pre_partitioning_callback, pre_partitioning_callback(plan.recipe)):
        if callback is not None:
            call_hook("pre_partitioning_callback", callback, [*neutron.values(), *flat], programs)

    by_method: dict[str, list[Any]] = {method: [] for method in programs}
    for method, program in programs.items():
        if neutron:
            own = MethodPartitioner(neutron[method], config, method, program, plan.findings[method])
            kept = plan.records[method].kept_float | plan.records[method].kept_on_cpu
            by_method[method].append(SparingFloatLayers(own, kept) if kept else own)
        by_method[method] += [
            FollowingPartitioner(
                other, keeps_preserved=bool(neutron), keeps_boundary=config.remove_quant_io_ops
            )
            for other in others.get(method, ())
        ]
    return by_method
