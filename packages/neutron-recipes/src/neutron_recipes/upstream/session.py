"""Access to the `ExportSession` of ExecuTorch's standard route, which tells its hooks nothing."""

import copy
from types import FrameType
from typing import Any

from executorch.export import ExportRecipe, ExportSession, StageType
from executorch.export.stages import PipelineArtifact

from neutron_recipes.errors import CombinationError
from neutron_recipes.upstream.private_names import overwrite
from neutron_recipes.upstream.recipe_fields import pre_partitioning_callback
from neutron_recipes.upstream.stack import find_caller


def running_session() -> ExportSession:
    """The session that is calling the current hook."""
    if found := find_caller(_is_in_session):
        return found[0].f_locals["self"]
    raise CombinationError(
        "A Neutron recipe runs only in an ExportSession. Use executorch.export.export, "
        "export_model or lower_model instead of running its stages or passes directly."
    )


def _is_in_session(module: str, frame: FrameType) -> bool:
    return module == ExportSession.__module__ and isinstance(
        frame.f_locals.get("self"), ExportSession
    )


def session_recipe(session: ExportSession) -> ExportRecipe:
    return session._export_recipe


def session_models(session: ExportSession) -> dict[str, Any]:
    """The caller's own models by method, not the copies that SOURCE_TRANSFORM makes."""
    return dict(session._model)


def lowering_input(session: ExportSession) -> PipelineArtifact:
    """What the lowering stage was given: the programs by method, and the run's context."""
    exported = session.get_stage_artifacts().get(StageType.TORCH_EXPORT)
    return exported or PipelineArtifact(session._model, session._run_context)


def reconfigure_running_lowering(
    session: ExportSession, partitioners: dict[str, list[Any]], compile_config: Any
) -> None:
    """For the stock stage, once it has started and it is too late for `register_stage`."""
    stage = session.get_registered_stage(StageType.TO_EDGE_TRANSFORM_AND_LOWER)
    overwrite(stage, "_partitioners", partitioners)
    overwrite(stage, "_compile_config", compile_config)
    recipe = session_recipe(session)
    if pre_partitioning_callback(recipe):
        # It has been called. Not `copy.copy`, which would repeat the class's ExperimentalWarning.
        without_callback = object.__new__(type(recipe))
        vars(without_callback).update(vars(recipe))
        without_callback.lowering_recipe = copy.copy(recipe.lowering_recipe)
        without_callback.lowering_recipe.pre_partitioning_callback = None
        lowering_input(session).add_context("export_recipe", without_callback)
