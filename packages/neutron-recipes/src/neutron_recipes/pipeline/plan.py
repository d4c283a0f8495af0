"""What one export is to do and has found, and the `ExportRecipe` that stands for it."""

import logging
from dataclasses import dataclass
from typing import Any

from executorch.exir import EdgeProgramManager
from executorch.export import ExportRecipe, LoweringRecipe, QuantizationRecipe

from neutron_recipes.findings import Findings
from neutron_recipes.guard.evidence import Evidence
from neutron_recipes.lowering.partitioning import RecipePartitioner
from neutron_recipes.options.config import NeutronRecipeConfig
from neutron_recipes.options.recipe_type import NXPRecipeType
from neutron_recipes.programs.serializing import executorch_backend_config
from neutron_recipes.quantization.quantizer import QuantizerSlot
from neutron_recipes.quantization.record import Record
from neutron_recipes.toolchain.discovery import compiles_for_board
from neutron_recipes.upstream import cortex_m
from neutron_recipes.upstream.private_names import edge_compile_config
from neutron_recipes.upstream.recipe_fields import ask_for_etrecord

logger = logging.getLogger(__name__)


@dataclass
class Plan:
    """`recipe` is ours, combined with those of other backends. The rest is by method.

    `models` are the caller's own: QAT must not train the copies that SOURCE_TRANSFORM makes.
    """

    recipe_type: NXPRecipeType
    config: NeutronRecipeConfig
    recipe: ExportRecipe
    models: dict[str, Any]

    def __post_init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        keep, has_own = self.config.keep_old_bytes, self.config.get_quantizer_fn is not None
        self.findings = {
            method: Findings(method, keep_old_bytes=keep, has_own_quantizer=has_own)
            for method in self.models
        }
        self.records = {method: Record() for method in self.models}
        self.evidence: dict[str, Evidence] = {}

    @property
    def guards(self) -> bool:
        """Whether a loss is mended or refused, and not only warned of."""
        return self.config.accuracy_guard and not self.config.keep_old_bytes

    @property
    def neutron(self) -> RecipePartitioner | None:
        declared = self.recipe.lowering_recipe.partitioners or ()
        return next((each for each in declared if isinstance(each, RecipePartitioner)), None)

    @property
    def calibrates_on_recipe_alone(self) -> bool:
        """As in ExecuTorch, a recipe's `calibration_inputs_fn` replaces the example inputs."""
        sources = (self.config.calibration_data, self.config.get_calibration_inputs_fn)
        has_function = self.recipe.quantization_recipe.calibration_inputs_fn is not None
        return has_function and not self.recipe_type.is_qat and all(s is None for s in sources)


def new_recipe(recipe_type: NXPRecipeType, config: NeutronRecipeConfig) -> ExportRecipe:
    """A recipe for a session that `install` is called on."""
    if config.train_fn is not None and not recipe_type.is_qat:
        logger.warning("train_fn is not called: %s is not a QAT recipe.", recipe_type.name)
    if config.npu_rewrites and not recipe_type.delegates:
        logger.warning("npu_rewrites changes nothing: %s does not use the NPU.", recipe_type.name)
    if config.cpu_kernels == "cortex-m":
        cortex_m.load()
    partitioners = []
    if recipe_type.delegates:
        partitioners.append(RecipePartitioner(config, compiles_for_board(config.compiler)))
    recipe = ExportRecipe(
        name=recipe_type.value,
        quantization_recipe=QuantizationRecipe(
            [QuantizerSlot()],
            is_qat=recipe_type.is_qat,
            # Lists, as in ExecuTorch's Neutron recipes, so that callers can append to them.
            post_prepare_passes=[],
            pre_convert_passes=[],
            post_convert_passes=[],
        ),
        lowering_recipe=LoweringRecipe(
            partitioners=partitioners,
            edge_manager_transform_passes=[_no_passes],
            edge_compile_config=edge_compile_config(),
        ),
        executorch_backend_config=executorch_backend_config(),
    )
    if config.use_profiling:
        ask_for_etrecord(recipe)
    return recipe


def _no_passes(manager: EdgeProgramManager) -> list[Any]:
    """A session has its EDGE_PROGRAM_MANAGER_TRANSFORM stage only if a recipe lists a pass."""
    return []
