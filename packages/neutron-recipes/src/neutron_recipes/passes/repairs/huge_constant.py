"""A mask of -1e4, -1e9 or -inf sets the range of the scores that it hides."""

from collections.abc import Iterator

import torch
from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.editing import add_call, stored_value
from neutron_recipes.graph.operators import calls
from neutron_recipes.scales import annotations
from neutron_recipes.scales.ranges import Range, RangeStats

FAULT = Fault(
    "huge_constant",
    harm="the mask sets the int8 range, and the values that it leaves are rounded away.",
    repair="The mask is only as large as it must be to hide its values.",
)

# These give the same result for any value far enough below the others.
_SATURATING = ("softmax", "sigmoid", "exp", "relu", "amax", "max_pool1d", "max_pool2d")
_PASSING = (
    *("view", "reshape", "flatten", "permute", "transpose", "squeeze", "unsqueeze", "contiguous"),
    *("to", "dropout", "add", "masked_fill"),
)
# exp(-12) is far below one int8 step, also summed over hundreds of masked places.
_MARGIN = 12
_ASSUMED_SCORES = Range(-10, 10)
_TOLERATED_RATIO = 4


def repair(graph: GraphModule, findings: Findings, stats: RangeStats) -> None:
    limits = {node: found for node in graph.graph.nodes if (found := list(_limits(node, stats)))}
    for node in findings.to_repair(FAULT, limits):
        for position, limit in limits[node]:
            mask = node.args[position]
            if isinstance(mask, Node):
                bounds = (limit, None) if limit < 0 else (None, limit)
                clamped = add_call(node, torch.ops.aten.clamp.default, mask, *bounds)
                annotations.replace_input(node, mask, clamped)
            else:
                node.update_arg(position, limit)


def _limits(node: Node, stats: RangeStats) -> Iterator[tuple[int, float]]:
    """The position of each argument that is a huge mask, and the value that would do."""
    for position, other, sign in _roles(node):
        mask = node.args[position]
        if not _may_be_a_mask(mask, node):
            continue
        limit = _scores(node.args[other], stats).span + _MARGIN
        values = _range(mask, stats) or Range(0, 0)
        depth = -values.low if sign < 0 else values.high
        if depth > _TOLERATED_RATIO * limit and _has_two_levels(mask, limit, depth, stats):
            yield position, sign * limit


def _may_be_a_mask(mask: object, user: Node) -> bool:
    """Without the samples, so that a residual sum does not pay for a look at them."""
    constant = torch.tensor(mask) if isinstance(mask, (int, float)) else stored_value(mask)
    if constant is not None:
        is_huge = bool((constant.float().abs() > _TOLERATED_RATIO * _MARGIN).any())
        return is_huge and _ends_in(user, _SATURATING)
    return isinstance(mask, Node) and _ends_in(user, ("softmax",))


def _has_two_levels(mask: object, limit: float, depth: float, stats: RangeStats) -> bool:
    """Small and huge. With values between the two it is a signal, which clamping would change."""
    return not isinstance(mask, Node) or stats.always(
        mask, lambda value: ((value.abs() <= limit) | (value.abs() >= depth / 4)).all()
    )


def _roles(node: Node) -> list[tuple[int, int, int]]:
    """The positions of a possible mask and of its scores, and the mask's sign."""
    if calls(node, "add"):
        return [(1, 0, -1), (0, 1, -1)]
    if calls(node, "sub"):
        return [(1, 0, 1)]
    if calls(node, "masked_fill"):
        return [(2, 0, -1)]
    if calls(node, "where") and len(node.args) == 3:
        return [(2, 1, -1), (1, 2, -1)]
    return [(3, 0, -1)] if calls(node, "pad") and len(node.args) == 4 else []


def _ends_in(node: Node, operators: tuple[str, ...]) -> bool:
    return all(
        calls(user, *operators) or (calls(user, *_PASSING) and _ends_in(user, operators))
        for user in node.users
    )


def _scores(argument: object, stats: RangeStats) -> Range:
    """Their range without the masks that have been applied to them before."""
    if isinstance(argument, Node) and (earlier := dict(_limits(argument, stats))):
        others = (other for position, other, _ in _roles(argument) if position in earlier)
        return _scores(argument.args[next(others)], stats)
    return _range(argument, stats) or _ASSUMED_SCORES


def _range(argument: object, stats: RangeStats) -> Range | None:
    if isinstance(argument, (int, float)):
        return Range(min(argument, 0), max(argument, 0))
    return stats.range_of(argument) if isinstance(argument, Node) else None
