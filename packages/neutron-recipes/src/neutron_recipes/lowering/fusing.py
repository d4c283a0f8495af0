"""Keeps other backends' recipes from undoing Neutron's work."""

from collections.abc import Callable
from typing import Any

from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.pass_manager import PassManager

from neutron_recipes.graph.operators import is_static_dequantize, is_static_quantize
from neutron_recipes.graph.preserved_ops import PRESERVED_OPS
from neutron_recipes.lowering.int8_io import boundary_nodes
from neutron_recipes.lowering.partitioning import OpsToKeep

_TAG = "delegation_tag"


class FollowingPartitioner(Partitioner):
    """Another backend's partitioner, which takes what Neutron leaves."""

    def __init__(self, other: Partitioner, *, keeps_preserved: bool, keeps_boundary: bool) -> None:
        super().__init__()
        self._other = other
        self._preserved = PRESERVED_OPS if keeps_preserved else ()
        self._keeps_boundary = keeps_boundary

    def transform_for_pre_decomposition(self, exported_program: ExportedProgram) -> ExportedProgram:
        transformed: ExportedProgram = self._other.transform_for_pre_decomposition(exported_program)
        return transformed

    def ops_to_not_decompose(self, ep: ExportedProgram) -> OpsToKeep:
        # Each partitioner gets a round of decomposition, and Neutron's came first.
        ops, accepts = self._other.ops_to_not_decompose(ep)

        def accepts_either(node: Node) -> bool:
            return node.target in self._preserved or accepts(node)

        return [*ops, *self._preserved], accepts_either if accepts else None

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        result = self._other(exported_program)
        program = result.tagged_exported_program
        # Inside a delegate, `remove_quant_io_ops` could not reach the boundary.
        boundary = boundary_nodes(program) if self._keeps_boundary else set()
        while unwanted := [
            node
            for node in program.graph.nodes
            if _TAG in node.meta and (node in boundary or _serves_another_backend(node))
        ]:
            for node in unwanted:
                del node.meta[_TAG]
        return result


def _serves_another_backend(node: Node) -> bool:
    """Whether a partition has a conversion or constant, but not the operator that it is for.

    XNNPACK marks these as part of an operator before it rejects the operator, and then drops them
    from the delegate, which silently gives wrong numbers.
    """
    if is_static_quantize(node):
        neighbours = node.all_input_nodes
    elif is_static_dequantize(node) or node.op == "placeholder":
        neighbours = list(node.users)
    else:
        return False
    return all(each.meta.get(_TAG) != node.meta[_TAG] for each in neighbours)


def passes_as_list(
    source: Callable[[str, ExportedProgram], Any], method: str, program: ExportedProgram
) -> list[Any]:
    """A recipe's edge passes. Left bare, a pass manager would displace all others."""
    passes = source(method, program)
    if isinstance(passes, ExportedProgramPassManager):
        return list(passes.passes)
    return [passes] if isinstance(passes, PassManager) else list(passes)
