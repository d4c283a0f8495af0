"""Keeps other backends' recipes from undoing Neutron's work."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.pass_manager import PassManager

from neutron_recipes.lowering.int8_io import boundary_nodes
from neutron_recipes.lowering.partitioning import OpsToKeep
from neutron_recipes.preserved_ops import PRESERVED_OPS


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
        if self._keeps_boundary:
            # Inside a delegate, `remove_quant_io_ops` could not reach them.
            for node in boundary_nodes(result.tagged_exported_program):
                node.meta.pop("delegation_tag", None)
        return result


@dataclass
class PassesAsList:
    """Wraps a recipe's source of edge passes: a bare pass manager would displace all others."""

    source: Callable[[str, ExportedProgram], Any]

    def __call__(self, method: str, program: ExportedProgram) -> Any:
        passes = self.source(method, program)
        if isinstance(passes, ExportedProgramPassManager):
            return passes.passes
        return [passes] if isinstance(passes, PassManager) else passes
