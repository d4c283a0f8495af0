"""Keeps the layers of `keep_float` from the NPU."""

from collections.abc import Callable, Collection
from typing import Any

from executorch.backends.nxp.neutron_partitioner import NXP_DO_NOT_DELEGATE
from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from torch.export import ExportedProgram
from torch.fx import Node

from neutron_recipes.quantization.keep_float import is_kept


class SparingFloatLayers(Partitioner):
    """Between two int8 layers, a float one that has no weights looks like one of them."""

    def __init__(self, neutron: Partitioner, kept: Collection[str]) -> None:
        super().__init__()
        self._neutron = neutron
        self._kept = kept

    def ops_to_not_decompose(
        self, ep: ExportedProgram
    ) -> tuple[list[Any], Callable[[Node], bool] | None]:
        # The CPU has no kernels for the operators that Neutron takes whole.
        ops, accepts = self._neutron.ops_to_not_decompose(ep)
        if not any(node.target in ops and is_kept(node, self._kept) for node in ep.graph.nodes):
            return ops, accepts
        return ops, lambda node: not is_kept(node, self._kept) and (not accepts or accepts(node))

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        for node in exported_program.graph.nodes:
            if is_kept(node, self._kept):
                node.meta[NXP_DO_NOT_DELEGATE] = True
        return self._neutron.partition(exported_program)
