"""What a Neutron recipe does at each of the three points where an `ExportSession` calls it."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from executorch.exir import EdgeProgramManager
from executorch.export import ExportSession, StageType
from executorch.export.stages import PipelineArtifact
from torch.export import ExportedProgram

from neutron_recipes import upstream
from neutron_recipes.errors import ModelError, unwrapping_our_errors
from neutron_recipes.graph.io import user_inputs
from neutron_recipes.inputs.models import is_quantized
from neutron_recipes.inputs.spec import check_inputs_match
from neutron_recipes.lowering import edge_passes
from neutron_recipes.lowering.delegates import compile_pending
from neutron_recipes.lowering.fusing import FollowingPartitioner, PassesAsList
from neutron_recipes.lowering.int8_io import remove_quant_io_ops
from neutron_recipes.lowering.partitioning import (
    MethodPartitioner,
    create_intermediates_dir,
    new_partitioner,
    partitioner_for_method,
)
from neutron_recipes.lowering.stages import register_later_stages
from neutron_recipes.options.config import NeutronRecipeConfig
from neutron_recipes.options.hooks import call_hook, run_edge_transforms
from neutron_recipes.options.recipe_type import NXPRecipeType
from neutron_recipes.pipeline.combination import check_combination, check_stages
from neutron_recipes.quantization.stage import PerMethodQuantizeStage
from neutron_recipes.toolchain.discovery import compiles_for_board

logger = logging.getLogger(__name__)


class NeutronPipeline:
    """The behaviour of one recipe. It keeps no state between exports."""

    def __init__(self, recipe_type: NXPRecipeType, config: NeutronRecipeConfig) -> None:
        self._type = recipe_type
        self._config = config
        self._for_board = recipe_type.delegates and compiles_for_board(config.compiler)
        self.partitioners = (
            [new_partitioner(config, for_board=self._for_board)] if recipe_type.delegates else []
        )
        self.callback: Callable[..., Any] | None = None
        if (callback := config.pre_partitioning_callback) is not None:
            self.callback = functools.partial(call_hook, "pre_partitioning_callback", callback)

    def before_quantization(self) -> None:
        session = upstream.running_session()
        self._prepare(session)
        stage = PerMethodQuantizeStage(session, self._config, self._type.is_qat)
        session.register_stage(StageType.QUANTIZE, stage)

    def before_partitioning(self, method: str, program: ExportedProgram) -> list[Any]:
        """Return the method's edge passes; for the first method, set up the whole lowering."""
        session = upstream.running_session()
        artifact = upstream.lowering_input(session)
        if method == next(iter(artifact.data)):
            if not PerMethodQuantizeStage.has_run_in(session):
                self._prepare(session)
                self._check_captured_input(artifact)
            self._assign_partitioners(session, artifact.data)
            register_later_stages(session)
        return [edge_passes.prepare_for_partitioning]

    def after_partitioning(self, manager: EdgeProgramManager) -> list[Any]:
        config = self._config
        if self._type.delegates:
            dump_kernels = config.dump_kernel_selection_code
            compile_pending(manager, for_board=self._for_board, dump_kernels=dump_kernels)
        result = remove_quant_io_ops(manager) if config.remove_quant_io_ops else manager
        result = result.transform([edge_passes.remove_leftover_quantization])
        transforms = config.post_partitioning_transforms
        result = run_edge_transforms("post_partitioning_transforms", transforms, result)
        # The stage takes passes, not a manager, so the one that it holds becomes the result.
        vars(manager).update(vars(result))
        return []

    def _prepare(self, session: ExportSession) -> None:
        """Make the checks and folders that should not wait for the slow work."""
        recipe = upstream.session_recipe(session)
        check_stages(set(session.get_all_registered_stages()))
        trains = self._type.is_qat and self._config.train_fn is not None
        check_combination(recipe, self.partitioners, trains=trains)
        sources = recipe.lowering_recipe.edge_transform_passes
        for index, source in enumerate(sources):
            if source != self.before_partitioning and not isinstance(source, PassesAsList):
                sources[index] = PassesAsList(source)
        if self._config.intermediates_dir is not None:
            create_intermediates_dir(self._config.intermediates_dir)
        if self._config.dump_kernel_selection_code and not self._for_board:
            logger.warning("dump_kernel_selection_code writes nothing without NXP's compiler.")

    def _check_captured_input(self, artifact: PipelineArtifact) -> None:
        for method, program in artifact.data.items():
            if not is_quantized(program.graph_module):
                raise ModelError(
                    f"Method {method!r} is a float ExportedProgram, GraphModule or .pt2 file, and "
                    "ExportSession skips quantization for these, so it would stay float. Pass the "
                    "nn.Module, or use export_model or lower_model, which quantize it."
                )
            check_inputs_match(
                self._config.input_spec_for(method),
                [node.meta["val"] for node in user_inputs(program)],
                f"the inputs that method {method!r} was captured with",
            )
        if self._config.use_profiling and not artifact.get_context("generate_etrecord"):
            logger.warning("For an ETRecord on this ExecuTorch, pass generate_etrecord=True too.")

    def _assign_partitioners(
        self, session: ExportSession, programs: dict[str, ExportedProgram]
    ) -> None:
        recipe = upstream.session_recipe(session)
        config = self._config
        neutron = {
            method: partitioner_for_method(
                template, config, program, subfolder=method if len(programs) > 1 else None
            )
            for template in self.partitioners
            for method, program in programs.items()
        }
        declared = recipe.lowering_recipe.partitioners or []
        if isinstance(declared, dict):
            others = declared
            flat = [each for partitioners in declared.values() for each in partitioners]
        else:
            flat = declared[len(self.partitioners) :]
            others = dict.fromkeys(programs, flat)

        if callback := upstream.combined_callback(recipe, self.callback):
            with unwrapping_our_errors():
                callback([*neutron.values(), *flat], programs)

        by_method: dict[str, list[Any]] = {method: [] for method in programs}
        for method, program in programs.items():
            if neutron:
                by_method[method].append(
                    MethodPartitioner(neutron[method], config, method, program)
                )
            by_method[method] += [
                FollowingPartitioner(
                    other, keeps_preserved=bool(neutron), keeps_boundary=config.remove_quant_io_ops
                )
                for other in others.get(method, ())
            ]
        upstream.reconfigure_lowering(session, by_method)
