import copy

import pytest
import torch
from torch import nn

from support.models import build
from support.quantizing import quantized, sqnr

LAYERS = {
    "linear": (lambda: nn.Linear(64, 8), (64,)),
    "no bias, over a sequence": (lambda: nn.Linear(64, 8, bias=False), (3, 64)),
    "conv1d": (lambda: nn.Conv1d(32, 8, 3), (32, 6)),
    "grouped": (lambda: nn.Conv2d(16, 8, 3, groups=2, bias=False), (16, 4, 4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_it_wins_back_what_coarse_weights_lose(name):
    factory, shape = LAYERS[name]
    model = build(lambda: nn.Sequential(factory()))
    # A large weight on an input that is always 0 leaves the others a few steps.
    samples = 1 + 0.1 * torch.randn(32, *shape)
    with torch.no_grad():
        model[0].weight[:, 0] = 8
    samples.movedim(-1 if isinstance(model[0], nn.Linear) else 1, 0)[::8] = 0
    state = copy.deepcopy(model.state_dict())
    before, after = (
        sqnr(
            model, quantized(model, samples[:16], observer="minmax", correct_bias=on), samples[16:]
        )
        for on in (False, True)
    )
    assert after > before + 10
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
