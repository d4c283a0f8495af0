"""An operator that is left to the CPU, where ExecuTorch has no kernel for it."""

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from neutron_recipes.findings import Findings
from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import calls, operator_name
from neutron_recipes.graph.provenance import layer_name
from neutron_recipes.upstream.kernels import CONVOLUTION_TAKES_VOLUMES, portable_kernels

KIND = "missing_kernel"


def check(program: ExportedProgram, findings: Findings) -> None:
    graphs = (each for each in program.graph_module.modules() if isinstance(each, GraphModule))
    for node in (node for each in graphs for node in each.graph.nodes):
        if kernel := _missing(node):
            findings.warn(
                KIND,
                f"{layer_name(node)} needs {kernel}, which ExecuTorch's portable kernels lack, so "
                "the program will not run on the board. Compute it in another way, move it out of "
                "the model, or register a kernel of your own in the firmware.",
                node,
            )


def _missing(node: Node) -> str | None:
    if not (hasattr(node.target, "to_out_variant") and operator_name(node).startswith("aten.")):
        return None
    if calls(node, "convolution") and len(shape_of(node)) > 4 and not CONVOLUTION_TAKES_VOLUMES:
        return "aten::convolution.out in three dimensions"
    try:
        name = node.target.to_out_variant().__name__
    except RuntimeError:
        # `to_executorch` replaces such an operator, or names it in an error.
        return None
    return None if name in portable_kernels() else f"aten::{name}"
