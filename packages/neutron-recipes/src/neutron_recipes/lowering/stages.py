"""Adjusts the two stock stages that follow partitioning."""

import copy

from executorch.exir import EdgeProgramManager
from executorch.exir.lowered_backend_module import LoweredBackendModule
from executorch.export import ExportSession, StageType
from executorch.export.stages import (
    EdgeProgramManagerTransformStage,
    ExecutorchStage,
    PipelineArtifact,
)

from neutron_recipes import upstream


def register_later_stages(session: ExportSession) -> None:
    recipe = upstream.session_recipe(session)
    # Stock, this stage applies every recipe's `edge_transform_passes` a second time.
    transforms = EdgeProgramManagerTransformStage(
        edge_manager_transform_passes=recipe.lowering_recipe.edge_manager_transform_passes
    )
    session.register_stage(StageType.EDGE_PROGRAM_MANAGER_TRANSFORM, transforms)
    if type(session.get_registered_stage(StageType.TO_EXECUTORCH)) is ExecutorchStage:
        final = _EdgeKeepingStage(recipe.executorch_backend_config, session.get_stage_artifacts())
        session.register_stage(StageType.TO_EXECUTORCH, final)


class _EdgeKeepingStage(ExecutorchStage):
    """`to_executorch` rewrites its input, so the session keeps a copy as its edge program."""

    def __init__(self, config: object, artifacts: dict[StageType, PipelineArtifact]) -> None:
        super().__init__(config)
        self._session_artifacts = artifacts

    def run(self, artifact: PipelineArtifact) -> None:
        edge = _copy_graphs(artifact.data)
        super().run(artifact)
        # All of them, because ExecuTorch 1.5 hands out the earliest.
        for earlier in self._session_artifacts.values():
            if isinstance(earlier.data, EdgeProgramManager):
                earlier.data = edge


def _copy_graphs(manager: EdgeProgramManager) -> EdgeProgramManager:
    """Copy what `to_executorch` changes, and share the weights, delegates and ETRecord."""
    shared = [upstream.etrecord_of(manager)]
    for method in manager.methods:
        program = manager.exported_program(method)
        modules = program.graph_module.modules()
        shared += [each for each in modules if isinstance(each, LoweredBackendModule)]
        shared += [*program.state_dict.values(), *program.constants.values()]
    return copy.deepcopy(manager, {id(each): each for each in shared})
