"""A bias is stored in steps of the input's scale times the weights', and may not fit 32 bits."""

import torch
from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.editing import stored_value
from neutron_recipes.graph.operators import calls
from neutron_recipes.scales.annotations import observer_of

FAULT = Fault(
    "bias_overflow",
    harm="its bias is so large beside its inputs and weights that int32 clips it.",
    repair="The weights have coarser steps, which the result cannot show.",
    in_annotations=True,
)

_INT32_STEPS = 2**31
# The accumulator holds the products too.
_HEADROOM = 4


def repair(prepared: GraphModule, findings: Findings) -> None:
    needs = {node: need for node in prepared.graph.nodes if (need := _need(node)) is not None}
    for layer in findings.to_repair(FAULT, needs):
        weights = observer_of(layer.all_input_nodes[1])
        weights.max_val.copy_(weights.max_val.maximum(_HEADROOM * weights.quant_max * needs[layer]))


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
