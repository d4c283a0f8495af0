"""Weights that must not be folded into, and weights that do not fit the way they are stored."""

import torch
from torch.fx import Node

from neutron_recipes.findings import Fault
from neutron_recipes.graph.editing import add_alias, add_call, add_constant, stored_value
from neutron_recipes.graph.operators import calls
from neutron_recipes.passes import phases
from neutron_recipes.passes.kinds import Repair, each_place, where
from neutron_recipes.passes.repairs.batch_norm import is_folded_into, is_folded_norm
from neutron_recipes.scales.annotations import observer_of

SHARED_LAYER = Fault(
    "shared_layer",
    harm="BatchNorm is folded into weights that another call uses too.",
    repair="Each call has weights of its own.",
)
SHARED_BATCH_NORM_INPUT = Fault(
    "shared_batch_norm_input",
    harm="this BatchNorm is folded into the layer before it, whose other users get its result too.",
    repair="It is folded into a copy of that layer.",
)
BIAS_OVERFLOW = Fault(
    "bias_overflow",
    harm="its bias is so large beside its inputs and weights that int32 clips it.",
    repair="The weights have coarser steps, which the result cannot show.",
    in_annotations=True,
)
RUN_TIME_WEIGHTS = Fault(
    "run_time_weights",
    harm="its weights are quantized at run time, with scales on which the runtime aborts.",
    repair="The scales have the type that the kernel demands.",
    has_old_bytes=False,
)

_INT32_STEPS = 2**31
# The accumulator holds the products too.
_HEADROOM = 4


def _folds_into_shared_weights(layer: Node) -> bool:
    is_normalized = is_folded_into(layer) and any(calls(user, "batch_norm") for user in layer.users)
    return is_normalized and any(map(_is_shared, _weights(layer)))


def _delegates_a_shared_bias(layers: list[Node], phase: phases.Captured) -> bool:
    biases = (bias for layer in layers for bias in _weights(layer)[1:])
    return phase.recipe_type.delegates and any(map(_is_shared, biases))


def _untie(layer: Node) -> None:
    for weight in filter(_is_shared, _weights(layer)):
        layer.replace_input_with(weight, add_alias(weight))


def _weights(layer: Node) -> list[Node]:
    """The weight, and then the bias."""
    return [each for each in layer.args[1:3] if isinstance(each, Node)]


def _is_shared(weight: Node) -> bool:
    return len(weight.users) > 1 and stored_value(weight) is not None


def _shares_its_input(node: Node) -> bool:
    return is_folded_norm(node) and len(node.all_input_nodes[0].users) > 1


def _fold_into_a_copy(norm: Node) -> None:
    layer = norm.all_input_nodes[0]
    if len(layer.users) > 1:
        # Beside the layer, because its input may be overwritten later.
        copy = add_call(layer, layer.target, *layer.args, **layer.kwargs)  # type: ignore[arg-type]
        _untie(copy)
        norm.replace_input_with(layer, copy)


def _overflowing(phase: phases.Calibrated) -> dict[Node, torch.Tensor]:
    """A bias is stored in steps of the input's scale times the weights'."""
    return {node: need for node in phase.graph.graph.nodes if (need := _need(node)) is not None}


def _coarsen_weights(needs: dict[Node, torch.Tensor], _: phases.Calibrated) -> None:
    for layer, need in needs.items():
        weights = observer_of(layer.all_input_nodes[1])
        weights.max_val.copy_(weights.max_val.maximum(_HEADROOM * weights.quant_max * need))


def _need(layer: Node) -> torch.Tensor | None:
    """The least scale of the weights at which the bias fits, if theirs is less."""
    sources = layer.all_input_nodes
    is_observed = len(sources) == 3 and all(each.op == "call_module" for each in sources)
    if not (calls(layer, "linear", "conv2d", "conv_transpose2d") and is_observed):
        return None
    inputs, weights, derived = map(observer_of, sources)
    bias = stored_value(sources[2].args[0])
    if bias is None or not hasattr(derived, "derive_qparams_fn") or not hasattr(weights, "max_val"):
        return None
    scale = weights.calculate_qparams()[0]
    # First with the finest scale that the input can have, which spares the histogram's search.
    if bias.abs().max() < _INT32_STEPS * scale.min() * getattr(inputs, "eps", 0):
        return None
    need = bias.detach().abs() / (_INT32_STEPS * inputs.calculate_qparams()[0])
    # One scale may serve several channels.
    need = need.view(-1, scale.numel()).amax(0)
    return need.view_as(weights.max_val) if (need > scale).any() else None


def _with_single_scales(phase: phases.Converted) -> dict[Node, tuple[Node, torch.Tensor]]:
    """Weights that depend on the input are quantized by a kernel that wants double scales."""
    return {
        layer: (node, scales)
        for node in phase.graph.graph.nodes
        if calls(node, "quantize_per_channel")
        and (scales := stored_value(node.args[1])) is not None
        and scales.dtype != torch.float64
        for dequantize in node.users
        for layer in dequantize.users
    }


def _double_scales(found: dict[Node, tuple[Node, torch.Tensor]], _: phases.Converted) -> None:
    for node, scales in found.values():
        node.update_arg(1, add_constant(node, "_double_scales", scales.double()))


PASSES = (
    Repair(
        SHARED_LAYER,
        phases.Captured,
        where(_folds_into_shared_weights),
        each_place(_untie),
        crashes=_delegates_a_shared_bias,
    ),
    Repair(
        SHARED_BATCH_NORM_INPUT,
        phases.Captured,
        where(_shares_its_input),
        each_place(_fold_into_a_copy),
        phases.is_ptq,
    ),
    Repair(BIAS_OVERFLOW, phases.Calibrated, _overflowing, _coarsen_weights),
    Repair(RUN_TIME_WEIGHTS, phases.Converted, _with_single_scales, _double_scales),
)
