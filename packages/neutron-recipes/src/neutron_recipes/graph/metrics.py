"""Measures the error of one tensor over many samples, in constant memory."""

import math

import torch

# Stands for "exact" and, negated, for "no signal", because JSON has no infinity.
SQNR_LIMIT_DB = 200.0
# About the best that 8 bits can do. Losses count from here, or the first one would be infinite.
INT8_SQNR_DB = 50.0
# Below this a program is suspect. docs/benchmarks.md has the sweep that it was chosen from.
POOR_SQNR_DB = 20.0


class ErrorMeter:
    def __init__(self) -> None:
        self._signal = 0.0
        self._noise = 0.0
        self._agreeing = 0
        self._decisions = 0
        self.max_error = 0.0

    def add(self, expected: torch.Tensor, actual: torch.Tensor) -> None:
        expected, actual = expected.double(), actual.double()
        # NaN would drop out of every comparison, and so pass as no error.
        error = (expected - actual).abs().nan_to_num(nan=math.inf, posinf=math.inf)
        self._signal += float(expected.square().sum())
        self._noise += float(error.square().sum())
        self.max_error = max(self.max_error, float(error.max()) if error.numel() else 0.0)
        classes = min(1, expected.dim() - 1)
        if expected.dim() and expected.shape[classes] > 1:
            agrees = expected.argmax(classes) == actual.argmax(classes)
            self._agreeing += int(agrees.sum())
            self._decisions += agrees.numel()

    @property
    def sqnr_db(self) -> float:
        if self._noise == 0:
            return SQNR_LIMIT_DB
        if self._signal == 0 or math.isinf(self._noise):
            return -SQNR_LIMIT_DB
        decibels = 10 * math.log10(self._signal / self._noise)
        return max(-SQNR_LIMIT_DB, min(SQNR_LIMIT_DB, decibels))

    @property
    def top1_agreement(self) -> float | None:
        """How often the largest value along dimension 1 is in the same place."""
        return self._agreeing / self._decisions if self._decisions else None
