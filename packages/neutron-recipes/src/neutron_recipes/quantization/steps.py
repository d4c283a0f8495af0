"""The steps of quantization that are ExecuTorch's and torchao's, in the old pipeline's order."""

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
from torch.fx import GraphModule
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e
from torchao.quantization.pt2e.quantizer import Quantizer

from neutron_recipes.findings import Findings
from neutron_recipes.graph.aliases import state_kept
from neutron_recipes.graph.operators import calls
from neutron_recipes.passes import phases, registry
from neutron_recipes.upstream import draws, pt2e
from neutron_recipes.upstream.histograms import quicken_histograms


def own_buffers(captured: GraphModule) -> None:
    """Replace the caller's buffers by copies, which folding and calibration may change."""
    clones: dict[int, torch.Tensor] = {}
    for module in captured.modules():
        for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
            setattr(module, name, clones.setdefault(id(buffer), buffer.clone()))


def prepare(graph: GraphModule, quantizer: Quantizer, *, is_qat: bool) -> GraphModule:
    prepared: GraphModule
    if is_qat:
        prepared = pt2e.prepare_qat(graph, quantizer)
        prepared = AddSimulatedLinearBatchNormFusionQATPass()(prepared).graph_module
    else:
        prepared = prepare_pt2e(graph, quantizer)
        quicken_histograms(prepared)
    _leave_integers_unquantized(prepared)
    return prepared


def fold_linear_batch_norm(graph: GraphModule) -> GraphModule:
    if not any(calls(node, "batch_norm") for node in graph.graph.nodes):
        draws.as_linear_folding_does()
        return graph
    for fold in (RemoveSimulatedLinearBatchNormFusionQATPass, FuseBatchNormWithLinearPass):
        graph = fold()(graph).graph_module
    return graph


def convert(prepared: GraphModule, findings: Findings, *, is_qat: bool) -> GraphModule:
    # Conversion draws example tensors from the caller's random stream.
    with torch.random.fork_rng(devices=[]):
        quantized = pt2e.convert(prepared)
        # Folding runs the graph, and so its writes.
        with state_kept(quantized):
            pt2e.fold_weights(quantized, registry.run(phases.Folding(findings, quantized)).spared)
    if is_qat:
        # Folding BatchNorm into a convolution leaves it a float bias.
        bias_pass = QuantizeFusedConvBnBiasAtenPass(default_zero_bias=False, symmetric_quant=True)
        quantized = bias_pass(quantized).graph_module
    return quantized


def _leave_integers_unquantized(graph: GraphModule) -> None:
    """The quantizer observes every input, but only floats can be quantized."""
    for node in graph.graph.find_nodes(op="call_module"):
        observed = node.args[0].meta.get("val") if node.args else None
        if isinstance(observed, torch.Tensor) and not observed.is_floating_point():
            node.replace_all_uses_with(node.args[0])
            graph.graph.erase_node(node)
    graph.recompile()
