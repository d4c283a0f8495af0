"""Runs ExecuTorch's QUANTIZE stage once for each method, with that method's own recipe."""

from typing import Any

from executorch.export import ExportSession, QuantizationRecipe, StageType
from executorch.export.stages import PipelineArtifact, QuantizeStage
from torch import nn

from neutron_recipes import upstream
from neutron_recipes.errors import ConfigTypeError, unwrapping_our_errors
from neutron_recipes.inputs.models import (
    blame_spec_if_forward_fails,
    check_model,
    held_in_eval_mode,
    is_quantized,
    runnable,
)
from neutron_recipes.options.config import NeutronRecipeConfig
from neutron_recipes.quantization.method import MethodQuantization


class PerMethodQuantizeStage(QuantizeStage):
    def __init__(self, session: ExportSession, config: NeutronRecipeConfig, is_qat: bool) -> None:
        recipe = upstream.session_recipe(session)
        super().__init__(recipe.quantization_recipe)
        self._combined: QuantizationRecipe = recipe.quantization_recipe
        self._stage_options = upstream.quantize_stage_options(recipe)
        self._config = config
        self._is_qat = is_qat
        # QAT must train the caller's parameters, not those of the copy that we are handed.
        transformed = upstream.foreign_source_transforms(recipe)
        self._models = None if transformed else upstream.session_models(session)

    @classmethod
    def has_run_in(cls, session: ExportSession) -> bool:
        return isinstance(session.get_registered_stage(StageType.QUANTIZE), cls)

    def run(self, artifact: PipelineArtifact) -> None:
        models = {name: runnable(each) for name, each in (self._models or artifact.data).items()}
        # Every method is checked before the first one's slow work.
        plans = {name: self._plan(name, model, artifact) for name, model in models.items()}
        result = artifact.copy_with_new_data(models)
        for name, plan in plans.items():
            if plan is not None:
                quantized = self._quantize(name, models[name], plan, artifact)
                models[name] = quantized.data[name]
                result.context.update(quantized.context)
        if self._config.use_profiling:
            result.add_context("generate_etrecord", True)
        upstream.set_stage_result(self, result)

    def _plan(
        self, method: str, model: nn.Module, artifact: PipelineArtifact
    ) -> MethodQuantization | None:
        if is_quantized(model):
            check_model(model, self._config.input_spec_for(method), method)
            return None
        examples: Any = artifact.get_context("example_inputs").get(method)
        sequences = (list, tuple)
        if not (
            isinstance(examples, sequences) and examples and isinstance(examples[0], sequences)
        ):
            raise ConfigTypeError(
                f"The example inputs of method {method!r} must be a list of input tuples, such as "
                "[(x,)]."
            )
        return MethodQuantization(self._config, self._is_qat, method, model, examples)

    def _quantize(
        self, method: str, model: nn.Module, plan: MethodQuantization, artifact: PipelineArtifact
    ) -> PipelineArtifact:
        stage = upstream.QuantizeStage(plan.recipe(self._combined), **self._stage_options)
        with held_in_eval_mode(model), unwrapping_our_errors():
            try:
                stage.run(artifact.copy_with_new_data({method: model}))
            except Exception:
                if not plan.is_captured:
                    blame_spec_if_forward_fails(model, plan.specs, method)
                raise
        return stage.get_artifacts()
