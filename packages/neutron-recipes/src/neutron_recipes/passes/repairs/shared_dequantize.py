"""Operators that the quantizer does not know, such as `+=`, share one dequantization.

If they end up in different places, it can be with only one of them.
"""

from torch.export import ExportedProgram
from torch.fx import Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.operators import is_dequantize

FAULT = Fault(
    "shared_dequantize",
    harm="a float tensor would enter or leave the NPU, which fails in the converter.",
    repair="Each partition dequantizes for itself.",
    has_old_bytes=False,
)

_TAG = "delegation_tag"


def repair(tagged: ExportedProgram, findings: Findings) -> None:
    parted: dict[Node, list[Node]] = {}
    for source in filter(is_dequantize, tagged.graph.nodes):
        if len(source.users) > 1:
            for user in source.users:
                if user.meta.get(_TAG) != source.meta.get(_TAG):
                    parted.setdefault(user, []).append(source)
    for user in findings.to_repair(FAULT, parted):
        for source in parted[user]:
            with tagged.graph.inserting_before(user):
                own = tagged.graph.node_copy(source)
            for key in (_TAG, "cluster"):
                own.meta.pop(key, None)
                if _TAG in user.meta:
                    own.meta[key] = user.meta[key]
            user.replace_input_with(source, own)
            if user.op == "output":
                tagged.graph_signature.replace_all_uses(source.name, own.name)
            if not source.users:
                tagged.graph.erase_node(source)
        tagged.graph_module.recompile()
