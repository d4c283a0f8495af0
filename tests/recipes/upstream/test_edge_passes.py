"""Our ways through ExecuTorch's edge passes and partitioner, against its own."""

import copy

import pytest
import torch
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.backends.nxp.edge_passes.neutron_edge_pass_manager import NeutronEdgePassManager
from executorch.backends.nxp.edge_passes.remove_additional_quantize_dequantize_nodes_pass import (
    RemoveAdditionalQDQClustersPass,
)
from executorch.backends.nxp.neutron_partitioner import NXP_DELEGATION_TAG, NeutronPartitioner
from executorch.backends.nxp.nxp_backend import generate_neutron_compile_spec
from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer
from executorch.exir import to_edge
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from neutron_recipes.upstream.edge_passes import drop_conversions, prepare_for_partitioning
from neutron_recipes.upstream.partitioner import partition
from neutron_recipes.upstream.private_names import edge_compile_config
from support.models import Function, build, samples

TARGET = "imxrt700"


def forward(self, x):
    """Views, copies and activations beside each kind of layer, between operators for the CPU."""
    x = self.pool(self.conv(x).relu()).permute(0, 2, 1)
    x = self.linear(x).view(1, 8, 4).clone().unsqueeze(1).sin().squeeze(1)
    x = torch.cat([x, x], 1).permute(0, 2, 1).cos().reshape(8, 8)
    return self.last(x).permute(1, 0).permute(1, 0)


@pytest.fixture(scope="module")
def program():
    layers = {"conv": nn.Conv1d(4, 8, 3), "pool": nn.MaxPool1d(2), "linear": nn.Linear(8, 8)}
    layers["last"] = nn.Linear(8, 8)
    (example,) = samples((1, 4, 10), count=1)
    captured = torch.export.export(build(lambda: Function(forward, **layers)), example, strict=True)
    prepared = prepare_pt2e(captured.module(), NeutronQuantizer(NeutronTargetSpec(TARGET)))
    prepared(*example)
    quantized = torch.export.export(convert_pt2e(prepared), example)
    return to_edge(quantized, compile_config=edge_compile_config())


def listing(manager):
    graph = manager.exported_program().graph
    return [f"{node.format_node()} {node.meta.get('val')!r}" for node in graph.nodes]


@pytest.mark.parametrize(
    ("ours", "passes"),
    [(prepare_for_partitioning, None), (drop_conversions, [RemoveAdditionalQDQClustersPass()])],
    ids=["before partitioning", "after partitioning"],
)
def test_the_graph_is_the_stock_managers(program, ours, passes):
    expected = listing(copy.deepcopy(program).transform(NeutronEdgePassManager(passes)))
    assert listing(copy.deepcopy(program).transform([ours])) == expected
    assert len(expected) != len(listing(program))


def test_clusters_and_tags_are_the_stock_partitioners(program):
    prepared = copy.deepcopy(program).transform([prepare_for_partitioning]).exported_program()
    partitioner = NeutronPartitioner(
        generate_neutron_compile_spec(TARGET), NeutronTargetSpec(TARGET)
    )

    def tags(way):
        result = way(partitioner, copy.deepcopy(prepared))
        metas = [node.meta for node in result.tagged_exported_program.graph.nodes]
        marks = [(meta.get("cluster"), meta.get(NXP_DELEGATION_TAG)) for meta in metas]
        return list(result.partition_tags), marks

    assert tags(partition) == tags(NeutronPartitioner.partition)
    assert len(tags(partition)[0]) > 1
