"""A mask of -1e4, -1e9 or -inf sets the range of the scores that it hides."""

from collections.abc import Iterator

import torch
from torch.fx import GraphModule, Node

from neutron_recipes.graph.editing import add_call
from neutron_recipes.graph.operators import calls
from neutron_recipes.repairs import annotations
from neutron_recipes.repairs.findings import Fault, Findings
from neutron_recipes.repairs.survey import Range, Survey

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


def repair(graph: GraphModule, findings: Findings, survey: Survey) -> None:
    limits = {node: found for node in graph.graph.nodes if (found := list(_limits(node, survey)))}
    for node in findings.to_repair(FAULT, limits):
        for position, limit in limits[node]:
            mask = node.args[position]
            if isinstance(mask, Node):
                bounds = (limit, None) if limit < 0 else (None, limit)
                clamped = add_call(node, torch.ops.aten.clamp.default, mask, *bounds)
                annotations.replace_input(node, mask, clamped)
            else:
                node.update_arg(position, limit)


def _limits(node: Node, survey: Survey) -> Iterator[tuple[int, float]]:
    """The position of each argument that is a huge mask, and the value that would do."""
    roles = _roles(node)
    if not roles or not _is_saturated(node):
        return
    for position, other, sign in roles:
        scores = _scores(node.args[other], survey)
        limit = scores.span + _MARGIN
        mask = _range(node.args[position], survey)
        depth = 0.0 if mask is None else -mask.low if sign < 0 else mask.high
        rest = 0.0 if mask is None else mask.span - depth
        # A mask has one huge side. An operand that is wide on both is a signal.
        if depth > _TOLERATED_RATIO * limit and not rest > limit:
            yield position, sign * limit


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


def _is_saturated(node: Node) -> bool:
    return all(
        calls(user, *_SATURATING) or (calls(user, *_PASSING) and _is_saturated(user))
        for user in node.users
    )


def _scores(argument: object, survey: Survey) -> Range:
    """Their range without the masks that have been applied to them before."""
    if isinstance(argument, Node) and (earlier := dict(_limits(argument, survey))):
        others = (other for position, other, _ in _roles(argument) if position in earlier)
        return _scores(argument.args[next(others)], survey)
    return _range(argument, survey) or _ASSUMED_SCORES


def _range(argument: object, survey: Survey) -> Range | None:
    if isinstance(argument, (int, float)):
        return Range(min(argument, 0), max(argument, 0))
    return survey.range_of(argument) if isinstance(argument, Node) else None
