"""Repairs and rules keep the values, in whatever order views, writes and rewritten calls come."""

import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from neutron_recipes import NeutronRecipeConfig
from neutron_recipes.findings import Findings
from neutron_recipes.passes import phases, registry
from support.programs import PTQ

SHAPE = (1, 4, 4, 4)


def writing(write):
    def step(m, x, earlier):
        write(x)
        return x

    return step


STEPS = {
    "standardize": lambda m, x, earlier: (x - m.factors) / m.factors,
    "standardize in place": lambda m, x, earlier: x.add_(1).mul_(m.factors),
    "silu": lambda m, x, earlier: F.silu(x),
    "silu in place": lambda m, x, earlier: F.silu(x, inplace=True),
    "relu in place": lambda m, x, earlier: x.relu_(),
    "norm": lambda m, x, earlier: m.norm(x),
    "grouped": lambda m, x, earlier: m.grouped(x),
    "transpose": lambda m, x, earlier: x.transpose(1, 3),
    "contiguous": lambda m, x, earlier: x.contiguous().view(SHAPE),
    "clone": lambda m, x, earlier: x.clone(),
    "view": lambda m, x, earlier: x.view(1, -1).view(SHAPE),
    "swap halves": lambda m, x, earlier: torch.cat(x.chunk(2, 1)[::-1], 1),
    "add the earlier": lambda m, x, earlier: x + earlier,
    "square a part": writing(lambda x: x[:, :2].pow_(2)),
    "clip a transposed part": writing(lambda x: x.transpose(1, 2)[:, :3].relu_()),
}


class Chain(nn.Module):
    """Each step is a name, and whether its result is kept as the earlier tensor, or a copy is."""

    def __init__(self, steps):
        super().__init__()
        self.steps = steps
        self.stem, self.grouped = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1, groups=2)
        self.norm = nn.BatchNorm2d(4)
        self.register_buffer("factors", torch.linspace(0.5, 2, 4))

    def forward(self, x):
        x = earlier = self.stem(x)
        for name, keep in self.steps:
            x = STEPS[name](self, x, earlier)
            earlier = keep(x) if keep else earlier
        return x, earlier


KEEPS = st.sampled_from([None, torch.detach, torch.clone])


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), KEEPS), min_size=3, max_size=6))
def test_a_chain_keeps_its_values(steps):
    torch.manual_seed(0)
    model, x = Chain(steps).eval(), torch.randn(SHAPE)
    with torch.no_grad():
        try:
            expected = model(x)
        except RuntimeError:
            assume(False)  # A view that the float model cannot take either.
        graph = torch.export.export(model, (x,)).module(check_guards=False)
        findings = Findings("forward", keep_old_bytes=False, has_own_quantizer=False)
        registry.run(phases.Captured(findings, graph, PTQ))
        config = NeutronRecipeConfig(SHAPE, npu_rewrites=True)
        registry.run(phases.Rewriting(findings, graph, PTQ, config))
        torch.testing.assert_close(graph.forward(x), expected, rtol=1e-4, atol=1e-4)
