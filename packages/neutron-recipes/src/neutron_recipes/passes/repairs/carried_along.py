"""The partitioner takes some operators along with a neighbour, without asking their converter."""

from executorch.backends.nxp.backend.edge_program_converter import EdgeProgramToIRConverter
from executorch.backends.nxp.neutron_partitioner import (
    NXP_DELEGATION_TAG,
    NeutronPartitioner,
    supported_ops,
)
from torch.export import ExportedProgram
from torch.fx import Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.clusters import CARRIED_ACTIVATIONS
from neutron_recipes.graph.operators import calls, is_quantize

FAULT = Fault(
    "carried_along",
    harm="it is delegated with a neighbour, and then fails in the converter.",
    repair="Both run on the CPU.",
    has_old_bytes=False,
)


def to_withdraw(
    tagged: ExportedProgram, findings: Findings, partitioner: NeutronPartitioner
) -> list[Node]:
    target, options = partitioner.neutron_target_spec, partitioner.custom_delegation_options
    weights = EdgeProgramToIRConverter.map_inputs_to_parameters(
        tagged, partitioner.post_quantization_state_dict
    )
    refused = [
        node
        for node in tagged.graph.nodes
        if NXP_DELEGATION_TAG in node.meta
        and calls(node, *CARRIED_ACTIVATIONS, "permute_copy")
        and not supported_ops[node.target].is_supported(node, target, weights, options)
    ]
    parted = [node for node in tagged.graph.nodes if _is_parted_from_its_source(node)]
    return findings.to_repair(FAULT, refused + parted)


def _is_parted_from_its_source(node: Node) -> bool:
    """A view with two users is in two groups, and goes with only one of them."""
    if not is_quantize(node) or NXP_DELEGATION_TAG not in node.meta:
        return False
    return NXP_DELEGATION_TAG not in node.all_input_nodes[0].meta
