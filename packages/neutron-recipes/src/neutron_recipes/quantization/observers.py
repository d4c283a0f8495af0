"""Other ways than ExecuTorch's histogram to choose the range of an activation."""

import collections
import dataclasses
import functools
import math
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver
from torchao.quantization.pt2e.quantizer import QuantizationSpec

from neutron_recipes.scales import annotations

# A value's bin is its sign, its exponent and five bits of its mantissa. Bins of one width, as in
# torchao's histogram, lose all detail to one wild value.
_DROPPED_BITS = 18
_BINS = 2 ** (31 - _DROPPED_BITS)

_CLIPPED_VALUES = 0.0001
_CLIPPED_SAMPLES = 0.02
_FEWEST_SAMPLES_TO_CLIP_ONE = 8
# The ends that MSE tries, as shares of the extreme: down to 1/256, in steps of 4%.
_SHARES = 2 ** -torch.arange(0, 8, 1 / 16, dtype=torch.float64)


class _Counts:
    """How many values each bin has had: of the positive ones, and of the negative ones."""

    def __init__(self) -> None:
        self._counts = torch.zeros(2 * _BINS, dtype=torch.int64)

    def add(self, values: torch.Tensor) -> None:
        bits = values.float().flatten().view(torch.int32)
        self._counts += torch.bincount((bits >> _DROPPED_BITS) % (2 * _BINS), minlength=2 * _BINS)

    def side(self, sign: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For the bins in use, the largest first: counts, least magnitudes and greatest ones."""
        counts = self._counts[:_BINS] if sign > 0 else self._counts[_BINS:]
        # Without the first bin: zero is exact in every range.
        used = (counts[1:].nonzero().flatten() + 1).flip(0)
        low, high = ((each.int() << _DROPPED_BITS).view(torch.float32) for each in (used, used + 1))
        return counts[used].double(), low.double(), high.double()

    def end(self, sign: int, clipped: float) -> float:
        """The magnitude that no more than `clipped` values exceed."""
        counts, _, high = self.side(sign)
        kept = high[counts.cumsum(0) > clipped]
        return float(kept[0]) if len(kept) else 0.0


class _ClippingObserver(MinMaxObserver):
    """Counts while it is calibrated. After `narrow` it is a min-max observer of a smaller range."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.values = _Counts()

    def forward(self, x_orig: torch.Tensor) -> torch.Tensor:
        finite = _finite(x_orig)
        if finite.numel():
            super().forward(finite)
            self.count(finite)
        return x_orig

    def count(self, values: torch.Tensor) -> None:
        self.values.add(values)

    def narrow(self, calls_per_sample: int) -> None:
        if self.min_val <= self.max_val:
            below, above = self.ends(calls_per_sample)
            if below or above:
                self.min_val.clamp_(-below, above)
                self.max_val.clamp_(-below, above)

    def ends(self, calls_per_sample: int) -> tuple[float, float]:
        """How far the range reaches below zero and above it."""
        raise NotImplementedError


class PercentileObserver(_ClippingObserver):
    """Clips the farthest values, and the peaks of the farthest samples.

    The values alone would not do: after a few layers, one wild value has spread over its sample.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.peaks = _Counts()
        self.calls = 0

    def count(self, values: torch.Tensor) -> None:
        super().count(values)
        low, high = values.aminmax()
        self.peaks.add(torch.stack([low.clamp(max=0), high.clamp(min=0)]))
        self.calls += 1

    def ends(self, calls_per_sample: int) -> tuple[float, float]:
        samples = self.calls // calls_per_sample
        wild = math.ceil(_CLIPPED_SAMPLES * samples) * (samples >= _FEWEST_SAMPLES_TO_CLIP_ONE)
        below, above = (
            min(
                self.values.end(sign, _CLIPPED_VALUES * float(self.values.side(sign)[0].sum())),
                self.peaks.end(sign, wild * calls_per_sample),
            )
            for sign in (-1, 1)
        )
        return below, above


class MseObserver(_ClippingObserver):
    """The range with the least squared error, of rounding and clipping together."""

    def ends(self, calls_per_sample: int) -> tuple[float, float]:
        below, clipped_below, inside_below = self._candidates(-1, -float(self.min_val))
        above, clipped_above, inside_above = self._candidates(1, float(self.max_val))
        step = (below[:, None] + above) / (self.quant_max - self.quant_min)
        rounding = (inside_below[:, None] + inside_above) * step.square() / 12
        row, column = divmod(
            int((clipped_below[:, None] + clipped_above + rounding).argmin()), len(above)
        )
        return float(below[row]), float(above[column])

    def _candidates(self, sign: int, extreme: float) -> tuple[torch.Tensor, ...]:
        """Ends for one side, the squared error of clipping at each, and how many values remain."""
        counts, low, high = self.values.side(sign)
        ends = max(extreme, 0) * _SHARES
        beyond = (((low + high) / 2).clamp(max=extreme) - ends[:, None]).clamp(min=0)
        return ends, beyond.square() @ counts, (beyond == 0).double() @ counts


class _FiniteMinMaxObserver(MinMaxObserver):
    def forward(self, x_orig: torch.Tensor) -> torch.Tensor:
        super().forward(_finite(x_orig))
        return x_orig


_OBSERVERS = {"minmax": _FiniteMinMaxObserver, "percentile": PercentileObserver, "mse": MseObserver}


def choose(annotated: GraphModule, observer: str) -> None:
    """Put `observer` wherever the quantizer has asked for a histogram."""
    if observer not in _OBSERVERS:
        return
    chosen = functools.partial(_with_observer, observer=_OBSERVERS[observer])
    for node in filter(annotations.is_annotated, annotated.graph.nodes):
        annotation = annotations.annotation(node)
        annotation.output_qspec = chosen(annotation.output_qspec)
        specs = annotations.input_specs(node).items()
        annotation.input_qspec_map = {source: chosen(spec) for source, spec in specs}


def narrow(calibrated: GraphModule) -> None:
    """Settle the ranges. A constant has no outliers, so it keeps its own."""
    callers: dict[_ClippingObserver, list[Node]] = collections.defaultdict(list)
    for node in calibrated.graph.find_nodes(op="call_module"):
        if isinstance(observer := annotations.observer_of(node), _ClippingObserver):
            callers[observer].append(node)
    for observer, nodes in callers.items():
        if any(node.all_input_nodes[0].op != "get_attr" for node in nodes):
            observer.narrow(len(nodes))


def _with_observer(spec: Any, observer: Any) -> Any:
    if type(spec) is QuantizationSpec:
        present = spec.observer_or_fake_quant_ctr()
        if isinstance(present, HistogramObserver):
            maker = observer.with_args(eps=float(present.eps))
            return dataclasses.replace(spec, observer_or_fake_quant_ctr=maker)
    return spec


def _finite(values: torch.Tensor) -> torch.Tensor:
    """As the histogram does: infinity, which may be a mask, is passed over, and NaN is an error."""
    values = values.detach()
    if math.isfinite(values.sum()):
        return values
    if values.isnan().any():
        raise ValueError("An observer was given NaN.")
    return values[values.isfinite()]
