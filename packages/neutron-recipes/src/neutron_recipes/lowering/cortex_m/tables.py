"""Any elementwise function of one int8 tensor is a table of 256 results."""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import calls
from neutron_recipes.lowering.cortex_m.builder import Builder
from neutron_recipes.lowering.cortex_m.quantized import (
    INT8_MAX,
    INT8_MIN,
    IneligibleError,
    Operand,
    QParams,
    is_layout_copy,
    is_operand,
    operand,
)

_SEVERAL_TENSORS = "No int8 kernel computes this from several tensors."


def is_elementwise(node: Node) -> bool:
    # Some that lack the tag.
    untagged = calls(node, "gelu", "elu", "hardtanh", "leaky_relu", "_to_dim_order_copy")
    return untagged or torch.Tag.pointwise in getattr(node.target, "tags", ())


def lower(build: Builder, node: Node, result: QParams) -> Node:
    """`node` may end a chain of operators, such as the six that `hardsigmoid` becomes."""
    sources: set[Operand] = set()
    values: dict[Node, Any] = {}

    def evaluate(each: Node) -> Any:
        if each not in values:
            values[each] = compute(each)
        return values[each]

    def compute(each: Node) -> Any:
        constant = build.constant_value(each)
        if isinstance(constant, torch.Tensor) and _is_uniform(constant):
            return constant.flatten()[0]
        if constant is None and is_operand(each) and shape_of(each) == shape_of(node):
            sources.add(source := operand(each))
            return _all_values(source.qparams)
        if is_layout_copy(each):
            return evaluate(each.all_input_nodes[0])
        if constant is not None or is_operand(each):
            raise IneligibleError(_SEVERAL_TENSORS)
        if not is_elementwise(each):
            raise IneligibleError("Its input is not quantized.")
        if calls(each, "_to_dim_order_copy"):
            return evaluate(each.all_input_nodes[0]).to(each.meta["val"].dtype)
        args, kwargs = map_arg((each.args, each.kwargs), evaluate)
        return each.target(*args, **kwargs)  # type: ignore[operator]

    results = evaluate(node)
    if len(sources) != 1:
        raise IneligibleError(_SEVERAL_TENSORS)
    return _look_up(build, sources.pop().node, result.quantize(results.nan_to_num()))


def rescale(build: Builder, source: Operand, result: QParams) -> Node:
    return _look_up(build, source.node, result.quantize(_all_values(source.qparams)))


def _is_uniform(constant: torch.Tensor) -> bool:
    return constant.numel() > 0 and bool(constant.min() == constant.max())


def _look_up(build: Builder, source: Node, table: torch.Tensor) -> Node:
    if table.tolist() == list(range(INT8_MIN, INT8_MAX + 1)):
        return source
    return build.call(build.ops.quantized_activation.default, source, build.constant(table))


def _all_values(qparams: QParams) -> torch.Tensor:
    return (torch.arange(INT8_MIN, INT8_MAX + 1) - qparams.zero_point) * qparams.scale
