"""Access to the running `ExportSession`.

Recipe hooks are told neither the method's name, the example inputs nor the other recipes'
partitioners, and on 1.5 they cannot reach the caller's model. The session knows all of these.
"""

import copy
import dataclasses
import inspect
from typing import Any

from executorch.export import ExportRecipe, ExportSession, StageType
from executorch.export.stages import PipelineArtifact

from neutron_recipes.errors import CombinationError


def running_session() -> ExportSession:
    """The session that is calling the current hook."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == ExportSession.__module__:
            owner = frame.f_locals.get("self")
            if isinstance(owner, ExportSession):
                return owner
        frame = frame.f_back
    raise CombinationError(
        "A Neutron recipe runs only in an ExportSession. Use executorch.export.export, "
        "export_model or lower_model instead of running its stages or passes directly."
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


def reconfigure_lowering(session: ExportSession, partitioners: dict[str, list[Any]]) -> None:
    """Give the running lowering stage its partitioners, once the callbacks have been called.

    `register_stage` comes too late here: with an `ExportedProgram` no earlier stage runs.
    """
    recipe = session_recipe(session)
    stage = session.get_registered_stage(StageType.TO_EDGE_TRANSFORM_AND_LOWER)
    stage._partitioners = partitioners
    # Lowering adds to the config's lists, after which `combine` would refuse the recipe.
    stage._compile_config = copy.copy(recipe.lowering_recipe.edge_compile_config)
    if getattr(recipe.lowering_recipe, "pre_partitioning_callback", None):
        # Not `copy.copy`, which would repeat the class's ExperimentalWarning.
        without_callback = object.__new__(type(recipe))
        vars(without_callback).update(
            vars(recipe),
            lowering_recipe=dataclasses.replace(
                recipe.lowering_recipe, pre_partitioning_callback=None
            ),
        )
        lowering_input(session).add_context("export_recipe", without_callback)
