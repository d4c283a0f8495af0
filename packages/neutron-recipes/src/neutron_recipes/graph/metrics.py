"""Measures the error of one tensor over many samples, in constant memory."""

import math

import torch

# Stands for "exact" and, negated, for "no signal", because JSON has no infinity.
SQNR_LIMIT_DB = 200.0
# About the best that 8 bits can do. Losses count from here, or the first one would be infinite.
INT8_SQNR_DB = 50.0
# Below this a program is suspect. docs/benchmarks.md has the sweep that it was chosen from.
POOR_SQNR_DB = 20.0


def decibels(signal: float, noise: float) -> float:
    """Of two energies."""
    if noise == 0:
        return SQNR_LIMIT_DB
    if signal == 0 or math.isinf(noise):
        return -SQNR_LIMIT_DB
    return max(-SQNR_LIMIT_DB, min(SQNR_LIMIT_DB, 10 * math.log10(signal / noise)))


class ErrorMeter:
    """For a layer. A method's outputs have a judge of their own."""

    def __init__(self) -> None:
        self._signal = 0.0
        self._noise = 0.0

    def add(self, expected: torch.Tensor, actual: torch.Tensor) -> None:
        expected, actual = expected.detach().double(), actual.detach().double()
        # NaN would drop out of every comparison, and so pass as no error.
        error = (expected - actual).nan_to_num(math.inf, math.inf, -math.inf)
        self._signal += float(expected.square().sum())
        self._noise += float(error.square().sum())

    @property
    def sqnr_db(self) -> float:
        return decibels(self._signal, self._noise)
