"""The converter loses a max pool's result if it is dequantized twice, as in ResNet's stem."""

import operator

from torch.export import ExportedProgram

from neutron_recipes.graph.operators import is_dequantize, is_quantize
from neutron_recipes.repairs.findings import Fault, Findings

FAULT = Fault(
    "max_pool_users",
    harm="its result has several users, and the TFLite graph gives one of them a tensor that "
    "nothing writes.",
    repair="They all read the same tensor.",
    has_old_bytes=False,
)


def repair(partition: ExportedProgram, findings: Findings) -> None:
    readers = {}
    for result in partition.graph.find_nodes(op="call_function", target=operator.getitem):
        for quantize in filter(is_quantize, result.users):
            # A result that leaves the partition is copied, which hides the fault.
            if len(quantize.users) > 1 and all(map(is_dequantize, quantize.users)):
                readers[result.all_input_nodes[0]] = sorted(quantize.users)
    for pool in findings.to_repair(FAULT, readers):
        first, *others = readers[pool]
        for each in others:
            each.replace_all_uses_with(first)
            partition.graph.erase_node(each)
        partition.graph_module.recompile()
