"""Holds a program's numbers against the float model's, and against plain fake quantization."""

import collections
import copy
import math

import torch
from executorch.runtime import Runtime

from neutron_recipes import Simulator, explain


def set_statistics(model, data):
    """BatchNorm's, from data: with the default ones a deep network's signal fades or explodes."""
    state = {name: buffer.clone() for name, buffer in model.named_buffers()}
    norms = [each for each in model.eval().modules() if hasattr(each, "running_mean")]
    momenta = [each.momentum for each in norms]
    if norms:
        for each in norms:
            each.train().momentum = None
        with torch.no_grad():
            for sample in data:
                model(*sample)
    for each, momentum in zip(norms, momenta, strict=True):
        each.eval().momentum = momentum
    for name, buffer in model.named_buffers():
        if "running_" not in name:
            buffer.copy_(state[name])
    return model


def sqnr(expected, actual):
    expected, actual = (torch.stack(each).double() for each in (expected, actual))
    noise = (expected - actual).square().sum()
    return math.inf if noise == 0 else float(10 * torch.log10(expected.square().sum() / noise))


def float_outputs(model, data):
    """From a copy, because a model may have state."""
    model = copy.deepcopy(model).eval()
    with torch.no_grad():
        return [model(*map(torch.clone, sample)).clone() for sample in data]


def program_outputs(session, data):
    """On ExecuTorch's real runtime, unless there is a partition for the NPU."""
    if explain(session).partitions:
        simulator = Simulator(session)
        return [simulator(*sample)[0] for sample in data]
    program = Runtime.get().load_program(session.get_pte_buffer())
    method = program.load_method("forward")
    return [method.execute(list(sample))[0].clone() for sample in data]


def program_sqnr(session, model, data):
    return sqnr(float_outputs(model, data), program_outputs(session, data))


def kinds(session, *, repaired):
    return {each.kind for each in explain(session).findings if each.repaired == repaired}


def summarize(results):
    """Of a sweep: (name, SQNR, verdict, is mended, is a false alarm, warnings) for each model."""
    lines = [f"{name}: {db:.1f} dB" for name, db, *_ in results if isinstance(name, str)]
    for verdict in ("right", "noisy", "wrong"):
        group = [each for each in results if each[2] == verdict]
        warned = collections.Counter(kind for *_, warnings in group for kind in warnings)
        lines.append(
            f"{verdict.title()}: {len(group)}, of which {sum(each[3] for each in group)} are "
            f"mended. Warnings: {dict(warned)}. "
            f"Lowest dB: {sorted(round(each[1], 0) for each in group)[:20]}"
        )
    lines.append(f"Noisy ones: {[each[0] for each in results if each[2] == 'noisy']}")
    lines.append(f"False alarms, if counted: {[each[0] for each in results if each[4]]}")
    return "\n".join(lines)
