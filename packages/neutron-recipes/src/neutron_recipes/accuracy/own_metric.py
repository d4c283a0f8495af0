"""Scores the float model and the program with the user's function."""

import contextlib
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from neutron_recipes.accuracy.top1 import Accuracy
from neutron_recipes.errors import ConfigTypeError, HookError

# `metric(outputs, labels)` over all samples, with `inputs` too if it has that parameter.
Metric = Callable[..., Any]

_RESAMPLINGS = 200


def check_metric(metric: object) -> None:
    if metric is not None and not callable(metric):
        raise ConfigTypeError(
            f"metric must be a function of (outputs, labels); got {type(metric).__name__}."
        )


class MetricScorer:
    """Holds every output: a metric such as the area under a curve needs them all at once."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._name = getattr(metric, "__name__", "metric").strip("<>").replace("lambda", "metric")
        self._wants_inputs = "inputs" in inspect.signature(metric).parameters
        self._batches: dict[str, list[Sequence[torch.Tensor]]] = {
            name: [] for name in ("float", "int8", "labels", "inputs")
        }

    def add(
        self,
        inputs: Sequence[torch.Tensor],
        labels: torch.Tensor | None,
        expected: Sequence[torch.Tensor],
        actual: Sequence[torch.Tensor],
    ) -> None:
        parts = (expected, actual, [] if labels is None else [labels], inputs)
        for (name, batches), part in zip(self._batches.items(), parts, strict=True):
            if name != "inputs" or self._wants_inputs:
                batches.append([each.clone() for each in part])

    def accuracy(self, *, with_interval: bool) -> Accuracy:
        joined = {name: _joined(batches) for name, batches in self._batches.items()}
        before, after = (self._score(joined, side) for side in ("float", "int8"))
        count = len(joined["float"][0])
        interval = self._interval(joined, count) if with_interval else None
        return Accuracy(self._name, count, before, after, before - after, interval)

    def _interval(
        self, joined: dict[str, list[torch.Tensor]], count: int
    ) -> tuple[float, float] | None:
        """A paired bootstrap, the same every time."""
        generator, drops = torch.Generator().manual_seed(0), []
        for _ in range(_RESAMPLINGS):
            rows = torch.randint(count, (count,), generator=generator)
            # A draw may lack a class that the metric needs.
            with contextlib.suppress(HookError, IndexError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                drawn = {name: [each[rows] for each in part] for name, part in joined.items()}
                drops.append(self._score(drawn, "float") - self._score(drawn, "int8"))
        if len(drops) < _RESAMPLINGS / 2:
            return None
        low, high = torch.tensor(drops).quantile(torch.tensor([0.025, 0.975])).tolist()
        return low, high

    def _score(self, joined: dict[str, list[torch.Tensor]], side: str) -> float:
        outputs, labels, inputs = (_as_given(joined[name]) for name in (side, "labels", "inputs"))
        more = {"inputs": inputs} if self._wants_inputs else {}
        hint = " The data has no labels, so it was given None." if labels is None else ""
        try:
            score = float(self._metric(outputs, labels, **more))
        except Exception as error:
            raise HookError(
                f"metric {self._name} must take (outputs, labels) and return one number, but "
                f"failed: {type(error).__name__}: {error}.{hint}"
            ) from error
        if not math.isfinite(score):
            raise HookError(f"metric {self._name} gave {score} for the {side} outputs.")
        return score


def _joined(batches: list[Sequence[torch.Tensor]]) -> list[torch.Tensor]:
    """Nothing, unless every batch has its part."""
    try:
        return [torch.cat(column) for column in zip(*batches, strict=False)]
    except RuntimeError as error:
        raise HookError(f"metric needs labels of one shape: pad them. {error}") from error


def _as_given(tensors: list[torch.Tensor]) -> Any:
    # Copies, because the metric may work in place.
    copies = tuple(each.clone() for each in tensors)
    return copies if len(copies) > 1 else next(iter(copies), None)
