"""One convolution for each group. ExecuTorch does this too, but leaves its `split` on the CPU."""

from executorch.backends.nxp.backend.ir.converter.node_converters.shared.conv_utils import (
    group_conv_convertible_into_multiple_convolutions,
)
from torch import nn
from torch.fx import Node

from neutron_recipes.graph.editing import add_constant, shape_of, stored_value
from neutron_recipes.graph.operators import arguments
from neutron_recipes.passes.rewrites.scope import Scope, aten, call

EMITS = ("aten.convolution.default", "aten.slice_copy.Tensor", "aten.cat.default")


def applies(node: Node, scope: Scope) -> bool:
    if node.target not in (aten.conv1d.default, aten.conv2d.default):
        return False
    given = arguments(node)
    return (
        all(stored_value(each) is not None for each in node.all_input_nodes[1:])
        and len(shape_of(node)) == len(shape_of(given["weight"]))
        and group_conv_convertible_into_multiple_convolutions(node, given["groups"])
    )


def rewrite(node: Node, scope: Scope) -> Node:
    source, weight, bias, *geometry, groups = arguments(node).values()
    width = shape_of(weight)[1]
    results = []
    for group in range(groups):
        part = call(node, aten.slice.Tensor, source, 1, group * width, (group + 1) * width)
        own = (each and _share(each, group, groups) for each in (weight, bias))
        results.append(call(node, node.target, part, *own, *geometry, 1))
    return call(node, aten.cat.default, results, 1)


def _share(weight: Node, group: int, groups: int) -> Node:
    value = stored_value(weight)
    assert value is not None
    part = nn.Parameter(value.detach().chunk(groups)[group].clone(), value.requires_grad)
    return add_constant(weight, "_group", part)
