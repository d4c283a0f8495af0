"""The converter loses a max pool's result if it is dequantized twice, as in ResNet's stem."""

import operator

from torch.export import ExportedProgram
from torch.fx import Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.operators import is_dequantize, is_quantize
from neutron_recipes.upstream.kernels import COPIES_POOLED_OUTPUT

FAULT = Fault(
    "max_pool_users",
    harm="its result has several users, and the TFLite graph gives one of them a tensor that "
    "nothing writes.",
    repair="They all read a tensor that is written.",
    has_old_bytes=False,
)


def repair(partition: ExportedProgram, findings: Findings) -> None:
    harmed = {
        result.all_input_nodes[0]: quantize
        for result in partition.graph.find_nodes(op="call_function", target=operator.getitem)
        for quantize in filter(is_quantize, result.users)
        if len(quantize.users) > 1 and not (_leaves(quantize) and COPIES_POOLED_OUTPUT)
    }
    for pool in findings.to_repair(FAULT, harmed):
        first, *others = sorted(filter(is_dequantize, harmed[pool].users))
        for each in others:
            each.replace_all_uses_with(first)
            partition.graph.erase_node(each)
        if _leaves(harmed[pool]):
            first.update_arg(0, _pooled_again(harmed[pool]))
        partition.graph_module.recompile()


def _leaves(quantize: Node) -> bool:
    return not all(map(is_dequantize, quantize.users))


def _pooled_again(quantize: Node) -> Node:
    result = quantize.all_input_nodes[0]
    copies: dict[Node, Node] = {}
    with quantize.graph.inserting_before(quantize):
        for node in (result.all_input_nodes[0], result, quantize):
            copies[node] = quantize.graph.node_copy(node, lambda each: copies.get(each, each))
    return copies[quantize]
