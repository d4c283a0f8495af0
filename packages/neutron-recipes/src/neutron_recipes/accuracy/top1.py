"""How often the float model and the program are right, and how sure the difference is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

ACCURACY = "accuracy"
Z_95 = 1.96
_LISTED_CLASSES = 3


@dataclass(frozen=True)
class ClassAccuracy:
    """On the samples of one class, in percent."""

    name: str
    sample_count: int
    float_score: float
    int8_score: float

    @property
    def drop(self) -> float:
        return self.float_score - self.int8_score

    def __str__(self) -> str:
        change = f"{self.float_score:.1f}% to {self.int8_score:.1f}%"
        return f"class {self.name} falls from {change} of {self.sample_count:,}"


@dataclass(frozen=True)
class Accuracy:
    """Top-1 accuracy in percent, or the value of a metric in its own unit.

    Attributes:
        measure: "accuracy", or the metric's name.
        drop: How far `int8_score` is below `float_score`.
        drop_interval: Its 95% confidence interval. None for a metric that cannot be resampled.
        worst_classes: Those that lose the most, worst first.
    """

    measure: str
    sample_count: int
    float_score: float
    int8_score: float
    drop: float
    drop_interval: tuple[float, float] | None
    worst_classes: tuple[ClassAccuracy, ...] = ()

    def number(self, value: float) -> str:
        return f"{value:.2f}" if self.measure == ACCURACY else f"{value:.4g}"

    def __str__(self) -> str:
        sign, unit = ("%", " points") if self.measure == ACCURACY else ("", "")
        text = (
            f"{self.measure}: float {self.number(self.float_score)}{sign}, "
            f"int8 {self.number(self.int8_score)}{sign}, a drop of {self.number(self.drop)}{unit}"
        )
        if self.drop_interval is None:
            return text
        return f"{text} (95% interval {' to '.join(map(self.number, self.drop_interval))})"


def top1(
    labels: torch.Tensor, expected: torch.Tensor, actual: torch.Tensor, classes: Sequence[str]
) -> Accuracy:
    """From the true class of each sample, and the float model's and the program's choices."""
    before, after, count = expected == labels, actual == labels, len(labels)
    lost, won = int((before & ~after).sum()), int((after & ~before).sum())
    losing = []
    for label in sorted(set(labels[before & ~after].tolist())):
        own = labels == label
        name = classes[label] if label < len(classes) else str(label)
        losing.append(
            ClassAccuracy(name, int(own.sum()), *map(_percent, (before[own], after[own])))
        )
    losing.sort(key=lambda each: (-each.drop, -each.sample_count))
    return Accuracy(
        ACCURACY,
        count,
        _percent(before),
        _percent(after),
        100 * (lost - won) / count,
        _paired_interval(lost, won, count),
        tuple(each for each in losing[:_LISTED_CLASSES] if each.drop > 0),
    )


def _paired_interval(lost: int, won: int, count: int) -> tuple[float, float]:
    """Agresti and Min's (2005), which is not empty when no answer has changed."""
    total = count + 2
    middle = (lost - won) / total
    reach = Z_95 * math.sqrt(lost + won + 1 - total * middle**2) / total
    return 100 * max(middle - reach, -1), 100 * min(middle + reach, 1)


def _percent(hits: torch.Tensor) -> float:
    return 100 * int(hits.sum()) / len(hits)
