"""A whole export in one call."""

import dataclasses

from executorch.exir import EdgeProgramManager
from executorch.export import ExportSession, StageType

from neutron_recipes.data import get_random_calibration_inputs
from neutron_recipes.errors import CalibrationError, ConfigTypeError
from neutron_recipes.inputs.models import ModelLike, as_methods, is_quantized, runnable
from neutron_recipes.inputs.spec import get_example_input
from neutron_recipes.options.config import NeutronRecipeConfig, check_config
from neutron_recipes.options.recipe_type import NXPRecipeType
from neutron_recipes.pipeline.combination import OtherRecipes, combine
from neutron_recipes.pipeline.plan import Plan, new_recipe
from neutron_recipes.pipeline.saving import SafelySavingSession
from neutron_recipes.pipeline.stages import install
from neutron_recipes.upstream.isolation import isolated_export

_STAGES_TO_EDGE = (
    StageType.SOURCE_TRANSFORM,
    StageType.QUANTIZE,
    StageType.TORCH_EXPORT,
    StageType.TO_EDGE_TRANSFORM_AND_LOWER,
    StageType.EDGE_PROGRAM_MANAGER_TRANSFORM,
)


def export_model(
    model: ModelLike,
    recipe_type: NXPRecipeType,
    config: NeutronRecipeConfig,
    *,
    combine_with: OtherRecipes = (),
) -> ExportSession:
    """Export `model` and return the finished session. The model is left in eval mode.

    `model` is a module, an `ExportedProgram`, the path of a `.pt2` file, or a dict of these by
    method name. `combine_with` holds other backends' recipes, which take what Neutron leaves.
    """
    return _run(model, recipe_type, config, combine_with, stages=None)


def lower_model(
    model: ModelLike,
    recipe_type: NXPRecipeType,
    config: NeutronRecipeConfig,
    *,
    combine_with: OtherRecipes = (),
) -> EdgeProgramManager:
    """Like `export_model`, but stop before `to_executorch()` and return the edge program."""
    session = _run(model, recipe_type, config, combine_with, stages=list(_STAGES_TO_EDGE))
    return session.get_stage_artifacts()[_STAGES_TO_EDGE[-1]].data


def _run(
    model: ModelLike,
    recipe_type: NXPRecipeType,
    config: NeutronRecipeConfig,
    combine_with: OtherRecipes,
    stages: list[StageType] | None,
) -> ExportSession:
    if not isinstance(recipe_type, NXPRecipeType):
        raise ConfigTypeError(
            f"recipe_type must be a neutron_recipes.NXPRecipeType; got {recipe_type!r}."
        )
    check_config(config)
    with isolated_export():
        recipe = combine(new_recipe(recipe_type, config), combine_with)
        recipe.pipeline_stages = stages
        methods = as_methods(model)
        examples = {name: [get_example_input(config.input_spec_for(name))] for name in methods}
        session = SafelySavingSession(methods, examples, recipe)
        install(session, _without_example_inputs(Plan(recipe_type, config, recipe, methods)))
        session.export()
    return session


def _without_example_inputs(plan: Plan) -> Plan:
    """The example inputs are made up, so calibration must not fall back on them."""
    config = plan.config
    if config.calibration_data is not None or config.get_calibration_inputs_fn is not None:
        return plan
    if not config.random_calibration:
        if plan.calibrates_on_recipe_alone:
            return plan
        for method, model in plan.models.items():
            trains = plan.recipe_type.is_qat and config.value_for("train_fn", method) is not None
            if not (trains or is_quantized(runnable(model))):
                raise CalibrationError(
                    f"Method {method!r} has no calibration data, and int8 ranges come from real "
                    "samples. Set calibration_data. To try an export on noise, whose accuracy "
                    "will be poor, set random_calibration=True."
                )
    # Before training too, which goes on from the random state that this leaves.
    noisy = dataclasses.replace(config, get_calibration_inputs_fn=get_random_calibration_inputs)
    return dataclasses.replace(plan, config=noisy)
