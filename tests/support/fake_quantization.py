"""What int8 costs a model by itself, free of Neutron's constraints and of our code."""

import copy

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from neutron_recipes.graph.aliases import viewed, writes
from support.judging import sqnr

_WEIGHTED = ("aten.conv", "aten.linear", "aten.addmm", "aten.mm")


def fake_quantized(model, calibration, data, *, weighted_only=False):
    """The float and the rounded outputs, each stacked over `data`.

    Every tensor is rounded within its own extremes on `calibration`. With `weighted_only`, only
    those are that a layer with weights reads or writes, which no int8 program can avoid, and a
    probability that is an output gets the steps of 1/256 that nobody minds.
    """
    program, ranges = torch.export.export(copy.deepcopy(model).eval(), data[0]), {}

    def run(samples, mode):
        module = copy.deepcopy(program.module(check_guards=False))
        graph = _Rounding(module, ranges, mode, weighted_only)
        with torch.no_grad():
            results = (graph.run(*map(torch.clone, sample)) for sample in samples)
            rows = [[x.clone() for x in tree_leaves(each)] for each in results]
        return [torch.stack(column) for column in zip(*rows, strict=True)]

    run(calibration, "observe")
    return run(data, "exact"), run(data, "round")


def fake_quantized_sqnr(model, calibration, data):
    outputs = zip(*fake_quantized(model, calibration, data), strict=True)
    return min(sqnr([exact], [rounded]) for exact, rounded in outputs if exact.is_floating_point())


class _Rounding(fx.Interpreter):
    def __init__(self, module, ranges, mode, weighted_only):
        super().__init__(module)
        self.ranges, self.mode, self.weighted_only = ranges, mode, weighted_only

    def run_node(self, node):
        if self.weighted_only and _is_weighted(node):
            (source, *others), options = self.fetch_args_kwargs_from_env(node)
            source = self._rounded(f"{node.name} reads", source)
            value = node.target(source, *others, **options)
        else:
            value = super().run_node(node)
        if not (torch.is_tensor(value) and value.is_floating_point()) or node.op == "output":
            return value
        if node.op == "get_attr":
            is_weight = isinstance(value, torch.nn.Parameter) and value.dim() > 1
            is_int8 = not self.weighted_only or any(map(_is_weighted, node.users))
            return _round_weight(value) if is_weight and is_int8 and self.mode == "round" else value
        # BatchNorm is folded into the layer before it.
        is_folded = any("batch_norm" in str(user.target) for user in node.users)
        if self.weighted_only and self.mode == "round" and _is_final_probability(node):
            return (value * 256).round() / 256
        is_spared = self.weighted_only and not _is_weighted(node)
        if is_folded or is_spared or (viewed(node) and not writes(node)):
            return value
        # In place, so that views stay views.
        rounded = self._rounded(node.name, value)
        return value if rounded is value else value.copy_(rounded)

    def _rounded(self, name, value):
        low, high = self.ranges.get(name, (0.0, 0.0))
        if self.mode == "observe":
            self.ranges[name] = min(low, float(value.min())), max(high, float(value.max()))
        # A mask is huge on purpose.
        if self.mode != "round" or high == low or (low <= -1e3 and high < 1e-2 * -low):
            return value
        step = (high - low) / 255
        return (value.clamp(low, high) / step).round() * step


def _is_weighted(node):
    return node.op == "call_function" and str(node.target).startswith(_WEIGHTED)


def _is_final_probability(node):
    is_probability = str(node.target).startswith(("aten.sigmoid", "aten.softmax"))
    return is_probability and all(user.op == "output" for user in node.users)


def _round_weight(weight):
    dims = list(range(1 if weight.dim() > 2 else 0, weight.dim()))
    step = weight.abs().amax(dims, keepdim=True).clamp(min=1e-12) / 127
    return (weight / step).round() * step
