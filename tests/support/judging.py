"""Holds a program's numbers against the float model's, and against plain fake quantization."""

import collections
import copy
import math

import torch
from executorch.runtime import Runtime
from torch import fx
from torch.utils._pytree import tree_leaves

from neutron_recipes import Simulator, explain
from neutron_recipes.graph.aliases import viewed, writes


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


def fake_quantized_sqnr(model, data):
    """What int8 costs this model by itself: every tensor rounded within its own extremes."""
    program = torch.export.export(copy.deepcopy(model).eval(), data[0])
    ranges, passes = {}, []
    for rounds in (False, True):
        graph = _Rounding(copy.deepcopy(program.module(check_guards=False)), ranges, rounds)
        with torch.no_grad():
            results = (graph.run(*map(torch.clone, sample)) for sample in data)
            passes.append([[x.clone() for x in tree_leaves(each)] for each in results])
    outputs = zip(*(zip(*each, strict=True) for each in passes), strict=True)
    return min(sqnr(exact, rounded) for exact, rounded in outputs if exact[0].is_floating_point())


class _Rounding(fx.Interpreter):
    def __init__(self, module, ranges, rounds):
        super().__init__(module)
        self.ranges, self.rounds = ranges, rounds

    def run_node(self, node):
        value = super().run_node(node)
        if not (torch.is_tensor(value) and value.is_floating_point()) or node.op == "output":
            return value
        if node.op == "get_attr":
            is_weight = isinstance(value, torch.nn.Parameter) and value.dim() > 1
            return _round_weight(value) if is_weight and self.rounds else value
        if viewed(node) and not writes(node):
            return value
        low, high = self.ranges.get(node.name, (0.0, 0.0))
        if not self.rounds:
            self.ranges[node.name] = min(low, float(value.min())), max(high, float(value.max()))
        # A mask is huge on purpose, and BatchNorm is folded into the layer before it.
        is_folded = any("batch_norm" in str(user.target) for user in node.users)
        if not self.rounds or is_folded or high == low or (low <= -1e3 and high < 1e-2 * -low):
            return value
        step = (high - low) / 255
        # In place, so that views stay views.
        return value.copy_((value / step).round() * step)


def _round_weight(weight):
    dims = list(range(1 if weight.dim() > 2 else 0, weight.dim()))
    step = weight.abs().amax(dims, keepdim=True).clamp(min=1e-12) / 127
    return (weight / step).round() * step


def summarize(results):
    """Of a sweep: (name, SQNR, whether it is right, repairs, warnings) for each model."""
    lines = [f"{name}: {db:.1f} dB" for name, db, *_ in results if isinstance(name, str)]
    for is_right in (True, False):
        group = [each for each in results if each[2] == is_right]
        warned = collections.Counter(kind for *_, warnings in group for kind in warnings)
        lowest = sorted(round(each[1], 0) for each in group)[:30]
        silent = sum(not warnings for *_, warnings in group)
        lines.append(
            f"{'Right' if is_right else 'Wrong'}: {len(group)}, of which {silent} have no warning. "
            f"Warnings: {dict(warned)}. Lowest dB: {lowest}"
        )
    repairs = collections.Counter(kind for each in results for kind in each[3])
    lines.append(
        f"Repaired: {sum(bool(each[3]) for each in results)}. {dict(repairs.most_common())}"
    )
    return "\n".join(lines)
