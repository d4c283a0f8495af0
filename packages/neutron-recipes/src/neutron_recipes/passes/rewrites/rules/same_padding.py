"""`padding="same"` and `"valid"` in numbers, which is the form that BatchNorm is folded into."""

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of, stored_value
from neutron_recipes.graph.operators import arguments
from neutron_recipes.passes.rewrites.scope import Scope, aten, call

EMITS = ("aten.convolution.default", "aten.constant_pad_nd.default")

_WITH_NUMBERS: dict[object, object] = {
    aten.conv1d.padding: aten.conv1d.default,
    aten.conv2d.padding: aten.conv2d.default,
}


def applies(node: Node, scope: Scope) -> bool:
    if node.target not in _WITH_NUMBERS:
        return False
    weight = arguments(node)["weight"]
    return stored_value(weight) is not None and len(shape_of(node)) == len(shape_of(weight))


def rewrite(node: Node, scope: Scope) -> Node:
    given = arguments(node)
    source, window = given["input"], shape_of(given["weight"])[2:]
    stride, dilation = ((list(given[name]) * 2)[: len(window)] for name in ("stride", "dilation"))
    totals = [
        step * (size - 1) if given["padding"] == "same" else 0
        for step, size in zip(dilation, window, strict=True)
    ]
    # torch puts an odd row or column at the end.
    odd = [side for total in reversed(totals) for side in (0, total % 2)]
    if any(odd):
        source = call(node, aten.pad.default, source, odd, "constant", 0.0)
    return call(
        *(node, _WITH_NUMBERS[node.target], source, given["weight"], given["bias"]),
        *(stride, [total // 2 for total in totals], dilation, given["groups"]),
    )
