"""Operators that ExecuTorch's CPU kernels, or the NPU, compute in another way than PyTorch."""

import math
from typing import Any

import torch
from executorch.backends.nxp.neutron_partitioner import NXP_DELEGATION_TAG
from torch.fx import Node

from neutron_recipes.findings import Fault
from neutron_recipes.graph.editing import add_call, replace, shape_of
from neutron_recipes.graph.operators import arguments, calls, set_argument
from neutron_recipes.passes import phases
from neutron_recipes.passes.kinds import Repair, each_place, where, withdraw
from neutron_recipes.upstream.kernels import ONE_PASS_NORMS

ROUNDED_RESIZE = Fault(
    "rounded_resize",
    harm="the NPU resizes by the ratio of the sizes, which is not this scale factor.",
    repair="It runs on the CPU.",
)
NEAREST_FACTOR = Fault(
    "nearest_factor",
    harm="PyTorch rounds this scale factor down to 1 or 2, and the CPU kernel does not.",
    repair="The kernel gets the rounded factor.",
)
CANCELLED_VARIANCE = Fault(
    "cancelled_variance",
    harm="its values lie so far from 0 that the CPU kernel's variance is lost in float32.",
    repair="Their mean is taken off first.",
)
INTEGER_REMAINDER = Fault(
    "integer_remainder",
    harm="the CPU kernel gives a remainder of integers the sign of the dividend.",
    repair="It is computed from a floor division.",
)

# Of the squared mean to the variance, times the root of the count: about 35 dB are left here.
_CANCELLING_RATIO = 1e6

aten = torch.ops.aten


def _resize_by_factor(node: Node) -> bool:
    is_resize = calls(node, "upsample_nearest2d", "upsample_bilinear2d")
    return is_resize and bool(arguments(node).get("scale_factors"))


def _resized_positions(node: Node, **changes: Any) -> torch.Tensor:
    """What PyTorch makes of each pixel's number. Size and layout decide its kernel."""
    given = arguments(node) | changes
    like = given.pop("input").meta["val"]
    positions = torch.arange(math.prod(like.shape[2:])).view(like.shape[2:])
    image = torch.empty_strided(like.shape, like.stride()).copy_(positions)
    resized: torch.Tensor = node.target(image, *given.values())  # type: ignore[operator]
    return resized[0, 0]


def _is_rounded_by_the_npu(node: Node) -> bool:
    if not (NXP_DELEGATION_TAG in node.meta and _resize_by_factor(node)):
        return False
    by_size = _resized_positions(node, output_size=shape_of(node)[2:], scale_factors=None)
    return not torch.allclose(_resized_positions(node), by_size)


def _factors_that_torch_uses(node: Node) -> list[float]:
    """Some of its kernels take a size that stays, or doubles, for a factor of exactly 1 or 2."""
    sizes = shape_of(node.all_input_nodes[0])[2:]
    positions = _resized_positions(node).long()
    picks = positions[:, 0] // sizes[1], positions[0] % sizes[1]
    factors = []
    for factor, size, picked in zip(arguments(node)["scale_factors"], sizes, picks, strict=True):
        by_factor = (torch.arange(len(picked)) * (1 / factor)).long().clamp(max=size - 1)
        is_rounded = len(picked) in (size, 2 * size) and not torch.equal(picked, by_factor)
        factors.append(len(picked) / size if is_rounded else factor)
    return factors


def _is_rounded_by_torch(node: Node) -> bool:
    is_nearest = calls(node, "upsample_nearest2d") and _resize_by_factor(node)
    return is_nearest and _factors_that_torch_uses(node) != list(arguments(node)["scale_factors"])


def _round_factors(node: Node) -> None:
    set_argument(node, "scale_factors", _factors_that_torch_uses(node))


def _groups_of(norm: Node) -> tuple[list[int], list[int]]:
    """A shape for the input of a norm, and the dimensions of it that each mean is taken over."""
    given, shape = arguments(norm), [-1, *shape_of(norm)[1:]]
    if calls(norm, "layer_norm"):
        return [-1, math.prod(given["normalized_shape"])], [1]
    if calls(norm, "batch_norm"):
        return shape, [0, *range(2, len(shape))]
    return [-1, math.prod(shape[1:]) // given.get("num_groups", shape[1])], [1]


def _cancelling_norms(phase: phases.Annotated) -> list[Node]:
    def is_sound(norm: Node) -> bool:
        shape, dims = _groups_of(norm)

        def keeps_its_variance(values: torch.Tensor) -> bool:
            variance, mean = torch.var_mean(values.reshape(shape), dims, correction=0)
            ratio = (mean.square() / (variance + arguments(norm)["eps"])).max()
            return bool(ratio * math.sqrt(values.numel() / mean.numel()) < _CANCELLING_RATIO)

        source = norm.all_input_nodes[0]
        has_samples = phase.stats.range_of(source) is not None
        return not has_samples or phase.stats.always(source, keeps_its_variance)

    return where(lambda node: _takes_its_own_variance(node) and not is_sound(node))(phase)


def _takes_its_own_variance(node: Node) -> bool:
    return calls(node, *ONE_PASS_NORMS) and arguments(node).get("running_var") is None


def _centre(norm: Node) -> None:
    """After annotation, so that the new operators stay float."""
    shape, dims = _groups_of(norm)
    groups = add_call(norm, aten.reshape.default, norm.args[0], shape)
    mean = add_call(norm, aten.mean.dim, groups, dims, True)
    centred = add_call(norm, aten.sub.Tensor, groups, mean)
    norm.update_arg(0, add_call(norm, aten.reshape.default, centred, list(shape_of(norm))))


def _may_have_the_wrong_sign(node: Node) -> bool:
    if not calls(node, "remainder") or node.meta["val"].is_floating_point():
        return False
    dividend, divisor = node.args
    is_index = calls(dividend, "argmax", "argmin", "abs")
    return isinstance(dividend, Node) and not (
        is_index and isinstance(divisor, int) and divisor > 0
    )


def _from_floor_division(node: Node) -> None:
    dividend, divisor = node.args
    quotient = add_call(node, aten.div.Tensor_mode, dividend, divisor, rounding_mode="floor")
    multiple = add_call(node, aten.mul.Tensor, quotient, divisor)
    replace(node, add_call(node, aten.sub.Tensor, dividend, multiple))


PASSES = (
    Repair(ROUNDED_RESIZE, phases.Tagged, where(_is_rounded_by_the_npu), withdraw),
    Repair(NEAREST_FACTOR, phases.Lowered, where(_is_rounded_by_torch), each_place(_round_factors)),
    Repair(CANCELLED_VARIANCE, phases.Annotated, _cancelling_norms, each_place(_centre)),
    Repair(
        INTEGER_REMAINDER,
        phases.Captured,
        where(_may_have_the_wrong_sign),
        each_place(_from_floor_division),
    ),
)
