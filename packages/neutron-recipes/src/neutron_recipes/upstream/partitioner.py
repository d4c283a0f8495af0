"""ExecuTorch's `NeutronPartitioner`, without the searches of the whole graph for each node."""

from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner, QDQClusterRecognizer
from executorch.exir.backend.partitioner import PartitionResult
from torch.export import ExportedProgram
from torch.fx import Node

from neutron_recipes.upstream.merging import MergingPartitioner
from neutron_recipes.upstream.rebinding import rebound

_stock_partition = NeutronPartitioner.partition


class ClusterRecognizer(QDQClusterRecognizer):
    """Asks a node for its users. ExecuTorch's asks every node of the graph for its inputs."""

    def get_qdq_cluster_output_part(self, node: Node) -> list[Node]:
        found = [node]
        for each in found:
            if not self.is_quant_node(each):
                if not all(self.is_quant_node(u) or self.is_auxiliary_node(u) for u in each.users):
                    return []
                found.extend(each.users)
        return found


def partition(partitioner: NeutronPartitioner, program: ExportedProgram) -> PartitionResult:
    """Same result as `partitioner.partition(program)`."""
    # A hook may have given it a method of its own.
    if getattr(partitioner.partition, "__func__", None) is not _stock_partition:
        return partitioner.partition(program)
    return rebound(
        _stock_partition,
        QDQClusterRecognizer=ClusterRecognizer,
        CapabilityBasedPartitioner=MergingPartitioner,
    )(partitioner, program)
