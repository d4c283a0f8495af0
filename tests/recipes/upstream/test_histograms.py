import copy

import pytest
import torch
from torchao.quantization.pt2e import HistogramObserver

from neutron_recipes.upstream.histograms import QuickHistogramObserver, quicken_histograms

DISTRIBUTIONS = {
    "normal": lambda: torch.randn(4096),
    "few values": lambda: torch.randn(8),
    "rectified": lambda: torch.randn(4096).relu(),
    "long tails": lambda: torch.randn(4096) ** 5,
    "tiny": lambda: torch.rand(4096) * 1e-6,
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_the_range_is_torchaos_after_each_batch(name):
    torch.manual_seed(0)
    stock = HistogramObserver()
    quick = copy.deepcopy(stock)
    quicken_histograms(quick)
    assert type(quick) is QuickHistogramObserver
    for scale in (1, 0.5, 3):
        batch = scale * DISTRIBUTIONS[name]()
        stock(batch), quick(batch)
        assert quick._non_linear_param_search() == stock._non_linear_param_search()
