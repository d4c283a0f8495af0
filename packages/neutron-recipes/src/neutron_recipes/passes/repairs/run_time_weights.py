"""Weights that depend on the input are quantized on the CPU, whose kernel wants double scales."""

import torch
from torch.fx import GraphModule

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.editing import add_constant, stored_value
from neutron_recipes.graph.operators import calls

FAULT = Fault(
    "run_time_weights",
    harm="its weights are quantized at run time, with scales on which the runtime aborts.",
    repair="The scales have the type that the kernel demands.",
    has_old_bytes=False,
)


def repair(converted: GraphModule, findings: Findings) -> None:
    quantizing = {
        layer: (node, scales)
        for node in converted.graph.nodes
        if calls(node, "quantize_per_channel")
        and (scales := stored_value(node.args[1])) is not None
        and scales.dtype != torch.float64
        for dequantize in node.users
        for layer in dequantize.users
    }
    for layer in findings.to_repair(FAULT, quantizing):
        node, scales = quantizing[layer]
        node.update_arg(1, add_constant(node, "_double_scales", scales.double()))
        converted.recompile()
