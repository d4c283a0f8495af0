import copy

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge

from neutron_recipes.upstream.private_names import edge_compile_config
from neutron_recipes.upstream.to_executorch import to_executorch


class Views(torch.nn.Module):
    """Of a result, of an output, and of a state that is written while they are still read."""

    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.zeros(2, 4))

    def forward(self, x, index):
        before = self.state.view(8)
        shown = x.sin().view(2, 4)
        put = x.cos().view(4, 2).index_put((index,), x[:2]).view(8)
        self.state.add_(shown)
        return (before * put).view(4, 2).tanh(), shown, self.state.view(8) + 1


@pytest.fixture(scope="module")
def edge():
    program = torch.export.export(Views(), (torch.ones(8), torch.tensor([1])))
    return to_edge(program, compile_config=edge_compile_config())


@pytest.mark.parametrize("in_place", [False, True])
def test_the_bytes_are_executorchs(edge, in_place):
    def config():
        return ExecutorchBackendConfig(run_reinplace_pass=in_place)

    expected = copy.deepcopy(edge).to_executorch(config()).buffer
    assert to_executorch(copy.deepcopy(edge), config()).buffer == expected
