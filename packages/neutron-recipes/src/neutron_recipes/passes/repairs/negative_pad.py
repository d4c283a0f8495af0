"""A negative padding crops, which TFLite's pads cannot do."""

import torch
from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.editing import add_call, replace, shape_of
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.upstream.kernels import PAD_CAN_CROP

FAULT = Fault(
    "negative_pad",
    harm="its padding is negative, so the program does not run.",
    repair="A slice crops instead.",
    has_old_bytes=False,
)


def repair(graph: GraphModule, findings: Findings, *, delegates: bool) -> None:
    # The other modes are decomposed, into operators that can crop.
    modes = ["constant", "reflect"] if delegates else [] if PAD_CAN_CROP else ["constant"]
    for node in findings.to_repair(
        FAULT, [each for each in graph.graph.nodes if _crops(each, modes)]
    ):
        amounts, result = arguments(node)["pad"], node.all_input_nodes[0]
        # First, because a reflection may reach into what the other side crops.
        if any(growth := [max(amount, 0) for amount in amounts]):
            result = add_call(node, node.target, result, growth, *node.args[2:], **node.kwargs)  # type: ignore[arg-type]
        for position, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
            if min(before, after) < 0:
                dim = len(shape_of(result)) - 1 - position
                bounds = (max(-before, 0), shape_of(result)[dim] + min(after, 0))
                result = add_call(node, torch.ops.aten.slice.Tensor, result, dim, *bounds)
        replace(node, result)


def _crops(node: Node, modes: list[str]) -> bool:
    if not calls(node, "pad", "constant_pad_nd"):
        return False
    given = arguments(node)
    is_static = all(isinstance(amount, int) for amount in given["pad"])
    return given.get("mode", "constant") in modes and is_static and min(given["pad"], default=0) < 0
