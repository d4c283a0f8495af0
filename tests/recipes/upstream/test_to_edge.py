"""Our way to the edge dialect skips work, and ends at ExecuTorch's program."""

import copy

import executorch.exir
import pytest
import torch
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner
from executorch.backends.nxp.nxp_backend import generate_neutron_compile_spec
from executorch.exir.pass_base import ExportPass
from torch import nn
from torch.export import ExportedProgram
from torch.nn import functional as F

from neutron_recipes.graph.preserved_ops import PRESERVED_OPS
from neutron_recipes.upstream.decomposition import decomposing_sparingly
from neutron_recipes.upstream.private_names import edge_compile_config
from neutron_recipes.upstream.to_edge import to_edge_transform_and_lower
from support import generator
from support.models import IMAGE, Function, build, samples


def lowered(lower, program):
    target = "imxrt700"
    partitioner = NeutronPartitioner(
        generate_neutron_compile_spec(target),
        NeutronTargetSpec(target),
        preserve_ops=list(PRESERVED_OPS),
    )
    manager = lower(program, partitioner=[partitioner], compile_config=edge_compile_config())
    edge = manager.exported_program()
    nodes = [
        (node.format_node(), repr(value), getattr(value, "stride", tuple)())
        for node in edge.graph.nodes
        for value in [node.meta.get("val")]
    ]
    return nodes, edge.graph_signature


def assert_same_program(program, spies=()):
    """Returns how often each spy was called on our way."""
    sparing = decomposing_sparingly(copy.deepcopy(program), in_one_step=False)
    ours = lowered(to_edge_transform_and_lower, sparing)
    counts = [spy.call_count for spy in spies]
    assert ours == lowered(executorch.exir.to_edge_transform_and_lower, program)
    return counts


def every_kind_of_call(self, x):
    """A view, a number, a mixed type, a copy, and a padding that Neutron does not keep."""
    x = self.conv(x).split(2, 1)[0] * 3
    return F.pad(x.clone(), (1, 1, 1, 1), "replicate") + x.gt(0).sum()


@pytest.mark.parametrize(
    ("forward", "decompositions", "traces"),
    [
        (lambda self, x: self.conv(x).sin(), 2, 1),
        (every_kind_of_call, 3, 4),
        (lambda self, x: self.conv(x.relu_()), 3, 1),
    ],
    ids=["nothing to do", "every kind of call", "a write"],
)
def test_only_the_passes_with_work_to_do_run(mocker, forward, decompositions, traces):
    model = build(lambda: Function(forward, conv=nn.Conv2d(4, 4, 1)))
    program = torch.export.export(model, samples(IMAGE)[0])
    spies = (
        mocker.spy(ExportedProgram, "run_decompositions"),
        mocker.spy(ExportPass, "call_submodule"),
    )
    assert assert_same_program(program, spies) == [decompositions, traces]


@pytest.mark.slow
@pytest.mark.parametrize("index", range(120))
def test_generated_models(index):
    blueprint = generator.sweep_blueprint(index)
    print(blueprint)
    assert_same_program(torch.export.export(blueprint.build(), blueprint.samples(1)[0]))
