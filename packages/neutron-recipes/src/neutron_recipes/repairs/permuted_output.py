"""A `permute` that ends a partition hands its result on in NHWC order, and says that it is not."""

from executorch.backends.nxp.backend.data_format import NXP_NODE_FORMAT, DataFormat
from torch.export import ExportedProgram
from torch.fx import Node

from neutron_recipes.graph.operators import calls
from neutron_recipes.repairs.findings import Fault, Findings

FAULT = Fault(
    "permuted_output",
    harm="its result leaves the NPU with its dimensions in the wrong order.",
    repair="It leaves in the model's order.",
)


def repair(partition: ExportedProgram, findings: Findings) -> None:
    graph = partition.graph
    results = {
        permute: result
        for result in graph.output_node().all_input_nodes
        for permute in result.all_input_nodes
        if calls(permute, "permute_copy") and permute.meta[NXP_NODE_FORMAT].is_channels_first()
    }
    for permute in findings.to_repair(FAULT, results):
        result = results[permute]
        if len(result.users) > 1:
            # The users inside the partition do need that order.
            inner = _copy(result)
            inner.replace_input_with(permute, _copy(permute))
            result.replace_all_uses_with(inner, delete_user_cb=lambda user: user.op != "output")
        for node in (permute, result):
            node.meta[NXP_NODE_FORMAT] = DataFormat.FORMATLESS
        partition.graph_module.recompile()


def _copy(node: Node) -> Node:
    with node.graph.inserting_before(node):
        return node.graph.node_copy(node)
