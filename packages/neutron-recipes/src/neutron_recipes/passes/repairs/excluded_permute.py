"""Excluding `permute` takes the transposition of a linear layer's weights too."""

from collections.abc import Callable

from torch.export import ExportedProgram
from torch.fx import Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.io import user_inputs
from neutron_recipes.graph.operators import calls, is_qdq

FAULT = Fault(
    "excluded_permute",
    harm="operators_not_to_delegate takes the transposition of this layer's weights from it, which "
    "fails in the converter.",
    repair="The weights stay with their layer.",
    has_old_bytes=False,
)


def repair(
    program: ExportedProgram, findings: Findings, is_excluded: Callable[[Node], bool]
) -> set[Node]:
    """Return the transpositions that are not to be excluded after all."""
    weights = set(program.graph.find_nodes(op="placeholder")).difference(user_inputs(program))
    parted = {}
    for layer in program.graph.nodes:
        if calls(layer, "addmm", "mm") and not is_excluded(layer):
            permute = _through_conversions(layer.args[-1])
            is_of_weights = calls(permute, "permute_copy") and (
                _through_conversions(permute.all_input_nodes[0]) in weights
            )
            if is_of_weights and is_excluded(permute):
                parted[layer] = permute
    spared = {parted[layer] for layer in findings.to_repair(FAULT, parted)}
    for index, permute in enumerate(sorted(spared)):
        # ExecuTorch's partitioner excludes by name.
        permute.name = f"weights_t{index}"
    return spared


def _through_conversions(node: Node) -> Node:
    while is_qdq(node):
        node = node.all_input_nodes[0]
    return node
