"""torchao's search for the range of a histogram, at a fraction of its time."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torchao.quantization.pt2e import HistogramObserver

from neutron_recipes.upstream.rebinding import rebound

# The search compares running sums one by one. NumPy rounds as torch does, and indexes far faster.
_search_with_numpy = rebound(
    HistogramObserver._non_linear_param_search,
    torch=SimpleNamespace(sum=torch.sum, cumsum=lambda counts, dim: counts.cumsum(dim).numpy()),
)


class QuickHistogramObserver(HistogramObserver):
    """Also searches once for a histogram, though each bias and shared range asks again."""

    _searched: tuple[Any, ...] | None = None

    def _non_linear_param_search(self) -> Any:
        if self.histogram.dtype != torch.float32 or not self.histogram.is_cpu:
            return super()._non_linear_param_search()
        state = (float(self.min_val), float(self.max_val), self.histogram.numpy().tobytes())
        if state != self._searched:
            self._searched, self._range = state, _search_with_numpy(self)
        return self._range


def quicken_histograms(prepared: nn.Module) -> None:
    for module in prepared.modules():
        if type(module) is HistogramObserver:
            module.__class__ = QuickHistogramObserver
