"""Installs our pipeline in a session that ExecuTorch's standard route has built."""

import copy
import functools
from dataclasses import dataclass, replace
from typing import Any

from executorch.exir import EdgeProgramManager
from executorch.export import ExportSession, StageType
from executorch.export.stages import PipelineArtifact
from torch.export import ExportedProgram

from neutron_recipes.lowering.fusing import passes_as_list
from neutron_recipes.options.config import NeutronRecipeConfig
from neutron_recipes.options.recipe_type import NXPRecipeType
from neutron_recipes.pipeline.combination import partitioners_by_method
from neutron_recipes.pipeline.guarded_lowering import lower_guarded
from neutron_recipes.pipeline.path import finish, settle
from neutron_recipes.pipeline.plan import Plan
from neutron_recipes.pipeline.stages import NeutronStage, check_quantized_programs, install
from neutron_recipes.toolchain import kernel_selection
from neutron_recipes.toolchain.compiler import PartitionError
from neutron_recipes.upstream import session as upstream
from neutron_recipes.upstream.edge_passes import prepare_for_partitioning


@dataclass(frozen=True)
class Adapter:
    """A recipe's hooks. They are ordinary fields, so they survive `ExportRecipe.combine`."""

    recipe_type: NXPRecipeType
    config: NeutronRecipeConfig

    def before_capture(self) -> None:
        session = upstream.running_session()
        install(session, self._plan(session))

    def before_lowering(self, method: str, program: ExportedProgram) -> list[Any]:
        """For a model that is captured already. Its session has no earlier stage with a hook."""
        session = upstream.running_session()
        if isinstance(_lowering_stage(session), NeutronStage):
            return []
        artifact = upstream.lowering_input(session)
        if method == next(iter(artifact.data)):
            self._take_over(session, artifact)
        return [prepare_for_partitioning]

    def _take_over(self, session: ExportSession, artifact: PipelineArtifact) -> None:
        """The stock stage is running, so it partitions for us, and the next one finishes."""
        plan, running = self._plan(session), _lowering_stage(session)
        install(session, plan)
        session.register_stage(StageType.TO_EDGE_TRANSFORM_AND_LOWER, running)
        check_quantized_programs(plan, artifact)
        lowering = plan.recipe.lowering_recipe
        lowering.edge_transform_passes[:] = [
            each if isinstance(each, _Listed) else _Listed(passes_as_list, each)
            for each in lowering.edge_transform_passes
        ]
        programs = dict(artifact.data)
        partitioners = partitioners_by_method(plan, programs)
        upstream.reconfigure_running_lowering(
            session, partitioners, copy.copy(lowering.edge_compile_config)
        )

        def finishing(lowered: PipelineArtifact) -> PipelineArtifact:
            try:
                lowered.data = finish(plan, settle(plan, lowered.data))
            except PartitionError:
                if not plan.guards:
                    raise
                lowered.data = _lower_again(plan, programs, lowered)
            kernel_selection.publish(lowered.data)
            # ExecuTorch 1.5 hands out the earlier stage's as the session's edge program.
            running.get_artifacts().data = lowered.data
            return lowered

        last = StageType.EDGE_PROGRAM_MANAGER_TRANSFORM
        session.register_stage(last, NeutronStage(session.get_registered_stage(last), finishing))

    def _plan(self, session: ExportSession) -> Plan:
        recipe, models = upstream.session_recipe(session), upstream.session_models(session)
        return Plan(self.recipe_type, self.config, recipe, models)


class _Listed(functools.partial[list[Any]]):
    """A source of edge passes that is wrapped already."""


def _lower_again(
    plan: Plan, programs: dict[str, ExportedProgram], artifact: PipelineArtifact
) -> EdgeProgramManager:
    """By our own path, which needs no adapter's hook, and can leave a refused operator out."""
    recipe = copy.copy(plan.recipe)
    recipe.lowering_recipe = lowering = copy.copy(recipe.lowering_recipe)
    lowering.edge_transform_passes = [
        each
        for each in lowering.edge_transform_passes
        if not isinstance(getattr(each.args[0], "__self__", None), Adapter)
    ]
    constants, etrecord = map(artifact.get_context, ("constant_methods", "generate_etrecord"))
    return lower_guarded(replace(plan, recipe=recipe), programs, constants, bool(etrecord))


def _lowering_stage(session: ExportSession) -> Any:
    return session.get_registered_stage(StageType.TO_EDGE_TRANSFORM_AND_LOWER)
