"""The steps that quantize one method, as a recipe for ExecuTorch's stock stage."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from executorch.backends.nxp.aten_passes.fuse_batch_norm_with_linear_pass import (
    FuseBatchNormWithLinearPass,
)
from executorch.backends.nxp.aten_passes.simulated_linear_bn_fusion_passes import (
    AddSimulatedLinearBatchNormFusionQATPass,
    RemoveSimulatedLinearBatchNormFusionQATPass,
)
from executorch.backends.transforms.quantize_fused_convbn_bias_pass import (
    QuantizeFusedConvBnBiasAtenPass,
)
from executorch.export import QuantizationRecipe
from torch import nn
from torch.fx import GraphModule

from neutron_recipes import upstream
from neutron_recipes.data.samples import Sample
from neutron_recipes.inputs.models import check_model, detach_from_caller
from neutron_recipes.inputs.spec import check_inputs_match
from neutron_recipes.options.config import NeutronRecipeConfig
from neutron_recipes.options.hooks import run_graph_passes
from neutron_recipes.quantization.batch_size import BatchConstants, has_fixed_batch_size
from neutron_recipes.quantization.feeding import open_samples, train
from neutron_recipes.quantization.hazards import warn_of_lost_settings, watch_fixed_ranges
from neutron_recipes.quantization.quantizer import new_quantizer

Step = Callable[[GraphModule], GraphModule]


class MethodQuantization:
    """One method of one export. Construction makes every check that needs no capture."""

    def __init__(
        self,
        config: NeutronRecipeConfig,
        is_qat: bool,
        method: str,
        model: nn.Module,
        example_inputs: Sequence[Any],
    ) -> None:
        self._config = config
        self._is_qat = is_qat
        self._method = method
        self.specs = config.input_spec_for(method)
        names = check_model(model, self.specs, method)
        check_inputs_match(self.specs, example_inputs[0], f"the example inputs of {method!r}")

        self.is_captured = False
        self._takes_any_batch = False
        self._batch_constants = BatchConstants(model, self.specs)
        self._train_fn = config.value_for("train_fn", method) if is_qat else None
        self._samples: Iterable[Sample] = ()
        if self._train_fn is None:
            self._samples = open_samples(
                config, method, names, example_inputs, lambda: self._takes_any_batch
            )
        elif unused := config.value_for("get_calibration_inputs_fn", method):
            # The old pipeline called it too, and training continues from that random state.
            unused(self.specs)

    def recipe(self, combined: QuantizationRecipe) -> QuantizationRecipe:
        """Put our steps ahead of those that other recipes have put in `combined`."""

        def steps(ours: Sequence[Step], theirs: Sequence[Step] | None) -> list[Step]:
            return [*ours, *(theirs or ())]

        def samples() -> Iterable[Any]:
            yield from self._samples
            yield from combined.calibration_inputs_fn() if combined.calibration_inputs_fn else ()

        recipe = dataclasses.replace(
            combined,
            quantizers=[new_quantizer(self._config, self._is_qat), *combined.quantizers[1:]],
            calibration_inputs_fn=samples,
            pre_prepare_passes=steps([self._after_capture], combined.pre_prepare_passes),
            post_prepare_passes=steps([self._after_prepare], combined.post_prepare_passes),
            pre_convert_passes=steps([self._before_convert], combined.pre_convert_passes),
            post_convert_passes=steps([self._after_convert], combined.post_convert_passes),
        )
        if self._is_qat:
            recipe.train_fn = self._train
            if self._train_fn is None:
                recipe.post_prepare_passes.append(upstream.skip_move_to_train)
        recipe.pre_convert_passes.append(self._save_random_state)
        return recipe

    def _after_capture(self, graph: GraphModule) -> GraphModule:
        self.is_captured = True
        self._takes_any_batch = not has_fixed_batch_size(graph)
        if self._is_qat:
            warn_of_lost_settings(graph, self._method, trains=self._train_fn is not None)
        if self._train_fn is not None:
            return self._batch_constants.mark(graph)
        return detach_from_caller(graph)

    def _after_prepare(self, graph: GraphModule) -> GraphModule:
        if self._is_qat:
            graph = AddSimulatedLinearBatchNormFusionQATPass()(graph).graph_module
        _leave_integers_unquantized(graph)
        watch_fixed_ranges(graph, self._method)
        return self._run_hooks("post_prepare_passes", graph)

    def _train(self, graph: GraphModule) -> None:
        if self._train_fn is not None:
            with self._batch_constants.following_the_input(graph):
                train(graph, self._train_fn)

    def _before_convert(self, graph: GraphModule) -> GraphModule:
        if self._is_qat:
            # Calibration belongs between the two rounds; anywhere else gives other ranges.
            graph = _fold_linear_batch_norm(graph)
            for sample in self._samples:
                graph(*sample)
            graph = _fold_linear_batch_norm(graph)
        is_trained = self._train_fn is not None
        return self._run_hooks(
            "post_train_passes" if is_trained else "post_calibration_passes", graph
        )

    def _save_random_state(self, graph: GraphModule) -> GraphModule:
        self._random_state = torch.get_rng_state()
        return graph

    def _after_convert(self, graph: GraphModule) -> GraphModule:
        # Conversion draws example tensors from the caller's random stream.
        torch.set_rng_state(self._random_state)
        return _quantize_bias(graph) if self._is_qat else graph

    def _run_hooks(self, field: str, graph: GraphModule) -> GraphModule:
        return run_graph_passes(field, getattr(self._config, field), graph)


def _leave_integers_unquantized(graph: GraphModule) -> None:
    """The quantizer observes every input, but only floats can be quantized."""
    for node in graph.graph.find_nodes(op="call_module"):
        observed = node.args[0].meta.get("val") if node.args else None
        if isinstance(observed, torch.Tensor) and not observed.is_floating_point():
            node.replace_all_uses_with(node.args[0])
            graph.graph.erase_node(node)
    graph.recompile()


def _fold_linear_batch_norm(graph: GraphModule) -> GraphModule:
    for graph_pass in (RemoveSimulatedLinearBatchNormFusionQATPass, FuseBatchNormWithLinearPass):
        graph = graph_pass()(graph).graph_module
    return graph


def _quantize_bias(graph: GraphModule) -> GraphModule:
    """Folding BatchNorm into a convolution leaves it a float bias."""
    bias_pass = QuantizeFusedConvBnBiasAtenPass(default_zero_bias=False, symmetric_quant=True)
    quantized: GraphModule = bias_pass(graph).graph_module
    return quantized
