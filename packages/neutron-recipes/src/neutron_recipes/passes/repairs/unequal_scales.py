"""The partitioner takes operators that only move values even where their scale changes.

`moved_range` and `copied_range` prevent the usual cases. This takes the rest.
"""

import operator

from executorch.backends.nxp.neutron_partitioner import NXP_DELEGATION_TAG
from torch.export import ExportedProgram
from torch.fx import Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.operators import calls, is_static_dequantize, is_static_quantize

FAULT = Fault(
    "unequal_scales",
    harm="it would change the scale of values that it only moves, which fails in the converter.",
    repair="It runs on the CPU.",
    has_old_bytes=False,
)

_MOVING = (
    *("view_copy", "slice_copy", "constant_pad_nd", "pad", "clone", "_clone_dim_order"),
    *("upsample_nearest2d", "upsample_bilinear2d", "max_pool2d_with_indices"),
)


def to_withdraw(tagged: ExportedProgram, findings: Findings) -> list[Node]:
    return findings.to_repair(FAULT, list(filter(_changes_scale, tagged.graph.nodes)))


def _changes_scale(node: Node) -> bool:
    if NXP_DELEGATION_TAG not in node.meta or not calls(node, *_MOVING):
        return False
    source = node.all_input_nodes[0]
    while calls(source, *_MOVING):
        source = source.all_input_nodes[0]
    results = [user for user in node.users if user.target is operator.getitem] or [node]
    return is_static_dequantize(source) and any(
        is_static_quantize(user) and user.args[1:3] != source.args[1:3]
        for result in results
        for user in result.users
    )
