"""Says whether a program is right. It shares no code with the product's judge, which it checks.

It also knows what the judge cannot: which parts of an output have a meaning of their own.
"""

import copy
import math
from typing import NamedTuple

import torch
from executorch.runtime import Runtime

from neutron_recipes import Simulator, explain
from support.fake_quantization import fake_quantized, fake_quantized_sqnr

GOOD_DB = 20
# Below this, a tenth of the signal is error. Above it, a deep untrained network is merely noisy.
RUINED_DB = 10
# Plain fake quantization gives every tensor its own range, and the NPU cannot always.
TOLERATED_DB = 9
# How far a lost channel or variation may be behind that of an ideal int8 program.
NOISY_DB = 6
# An untrained classifier has many near ties, which any rounding tips.
LEAST_AGREEMENT = 0.85
GOOD_AGREEMENT = 0.95
# What varies by less than this share of its size counts as constant.
CONSTANT = 1e-4


class Figures(NamedTuple):
    """The worst over all outputs: three SQNRs in dB, and the share of equal integers."""

    whole: float = math.inf
    part: float = math.inf
    variation: float = math.inf
    agreement: float = 1.0

    def __str__(self):
        return (
            f"whole {self.whole:.1f}, part {self.part:.1f}, variation {self.variation:.1f} dB, "
            f"agreement {self.agreement:.0%}"
        )

    @property
    def is_good(self):
        return min(self[:3]) >= GOOD_DB and self.agreement >= GOOD_AGREEMENT

    @property
    def is_ruined(self):
        return min(self[:3]) < RUINED_DB or self.agreement < LEAST_AGREEMENT


def figures_of(session, model, data, parts=()):
    """`parts` index pieces of the last output."""
    return measure(_outputs(copy.deepcopy(model).eval(), data), _run(session, data), parts)


def judge(session, model, calibration, data, parts=()):
    """The figures on `data`, and the verdict: "right", "noisy" or "wrong".

    A program is noisy if its whole outputs are right, and it loses no more of their channels and
    variation than its layers with weights do in any int8 program, as in a deep untrained network.
    """
    figures = figures_of(session, model, data, parts)
    if figures.whole < GOOD_DB:
        bar = max(fake_quantized_sqnr(model, calibration, data) - TOLERATED_DB, RUINED_DB)
        if figures.whole < bar:
            return figures, "wrong"
    if not figures.is_ruined:
        return figures, "right"
    ideal = measure(*fake_quantized(model, calibration, data, weighted_only=True), parts)
    pairs = ((figures.part, ideal.part), (figures.variation, ideal.variation))
    is_noise = all(ours >= min(RUINED_DB, best - NOISY_DB) for ours, best in pairs)
    return figures, "noisy" if is_noise and figures.agreement >= LEAST_AGREEMENT else "wrong"


def measure(expected, actual, parts=()):
    """Each output comes as one tensor, with the samples along a new first axis."""
    found = []
    for position, (wanted, got) in enumerate(zip(expected, actual, strict=True), 1):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if not wanted.is_floating_point():
            found.append(Figures(agreement=float((wanted == got).double().mean())))
            continue
        signal, error = wanted.double(), got.double() - wanted.double()
        indices = [(slice(None), *each) for each in parts] if position == len(expected) else []
        pieces = [(signal, error), *((signal[each], error[each]) for each in indices)]
        sqnrs = [_decibels(_power(piece), _power(its_error)) for piece, its_error in pieces]
        variation = min(_variation(*piece) for piece in pieces)
        found.append(Figures(sqnrs[0], min(*sqnrs, _worst_channel(signal, error)), variation))
    return Figures(*map(min, zip(*found, strict=True)))


def _variation(signal, error):
    """How well the program follows the changes from sample to sample."""
    changes = _power(signal - signal.mean(0))
    if changes <= CONSTANT**2 * _power(signal):
        return math.inf
    return _decibels(changes, _power(error - error.mean(0)))


def _worst_channel(signal, error):
    """A channel that is small among like ones is held to the size of a typical one."""
    if signal.dim() < 3 or not signal.any():
        return math.inf
    powers, noises = (each.movedim(2, 0).flatten(1).square().mean(1) for each in (signal, error))
    # An unlikely class is rightly rounded to nothing, however many of them there are.
    are_probabilities = signal.min() >= 0 and signal.max() <= 1
    typical = powers.mean() if are_probabilities else powers[powers > 0].median()
    return min(map(_decibels, powers.clamp(min=typical).tolist(), noises.tolist()))


def _power(values):
    return float(values.square().mean())


def _decibels(signal, noise):
    if not math.isfinite(noise):
        return -math.inf
    return 10 * math.log10(signal / noise) if signal and noise else math.inf


def _run(session, data):
    """On ExecuTorch's real runtime, unless there is a partition for the NPU."""
    if explain(session).partitions:
        return _outputs(Simulator(session), data)
    program = Runtime.get().load_program(session.get_pte_buffer())
    method = program.load_method("forward")
    return _outputs(lambda *inputs: method.execute(inputs), data)


@torch.no_grad()
def _outputs(function, data):
    rows = []
    for sample in data:
        result = function(*map(torch.clone, sample))
        rows.append([each.clone() for each in ([result] if torch.is_tensor(result) else result)])
    return [torch.stack(column) for column in zip(*rows, strict=True)]
