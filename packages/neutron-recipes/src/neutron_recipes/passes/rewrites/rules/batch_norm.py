"""A BatchNorm with no layer to be folded into gets one that changes nothing. QAT can train it."""

import torch
from torch.fx import Node

from neutron_recipes.graph.editing import shape_of, stored_value
from neutron_recipes.graph.operators import arguments, calls
from neutron_recipes.passes.rewrites import channels
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, constant

EMITS = channels.EMITS


def applies(node: Node, scope: Scope) -> bool:
    if node.target != aten.batch_norm.default:
        return False
    given = arguments(node)
    has_statistics = stored_value(given["running_var"]) is not None and not given["training"]
    return has_statistics and channels.fits(node, 1) and not _is_folded(given["input"], scope)


def rewrite(node: Node, scope: Scope) -> Node:
    count = shape_of(node)[1]
    source, weight, bias, *rest = arguments(node).values()
    # QAT's pattern has both.
    weight = weight or constant(node, torch.ones(count))
    bias = bias or constant(node, torch.zeros(count))

    def normalize(image: Node) -> Node:
        same = channels.convolve(node, image, torch.ones(count), torch.zeros(count))
        return call(node, node.target, same, weight, bias, *rest)

    return channels.as_image(node, source, 1, normalize)


def _is_folded(layer: Node, scope: Scope) -> bool:
    is_transposed = calls(layer, "conv_transpose1d", "conv_transpose2d")
    return len(layer.users) == 1 and (
        layer.target in (aten.conv1d.default, aten.conv2d.default)
        or (calls(layer, "linear") and len(shape_of(layer)) == 2)
        or (is_transposed and scope.is_qat)
    )
