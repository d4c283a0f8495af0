"""int8 tensors with their meaning, and the arithmetic of changing their scale."""

from typing import NamedTuple

import torch
from torch.fx import Node

from neutron_recipes.graph.operators import calls, is_static_dequantize
from neutron_recipes.upstream import cortex_m

INT8_MIN, INT8_MAX = -128, 127
LARGEST_PRODUCT = (INT8_MAX - INT8_MIN) ** 2
_INT32_LIMIT = 2**31
_LEAST_SHIFT = -31


class IneligibleError(Exception):
    """Says why an operator stays float."""


class QParams(NamedTuple):
    """The values that an int8 tensor stands for. Fields are in the order of `quantize`'s."""

    scale: float
    zero_point: int
    low: int = INT8_MIN
    high: int = INT8_MAX

    @classmethod
    def of(cls, conversion: Node) -> "QParams":
        return cls(*conversion.args[1:5])  # type: ignore[arg-type]

    def quantize(self, values: torch.Tensor) -> torch.Tensor:
        quantize = torch.ops.quantized_decomposed.quantize_per_tensor
        steps: torch.Tensor = quantize(values, *self, torch.int8)
        return steps

    def step(self, value: float) -> int:
        return int(self.quantize(torch.tensor(float(value))))


class Operand(NamedTuple):
    node: Node
    qparams: QParams


def converts_int8(conversion: Node) -> bool:
    """Between int8 and float32, for a (de)quantization with one scale."""
    types = {each.meta["val"].dtype for each in (conversion, conversion.all_input_nodes[0])}
    return types == {torch.int8, torch.float32}


def is_layout_copy(node: Node) -> bool:
    return (
        calls(node, "_to_dim_order_copy", "_clone_dim_order")
        and node.meta["val"].dtype == node.all_input_nodes[0].meta["val"].dtype
    )


def without_copies(node: Node) -> Node:
    while is_layout_copy(node):
        node = node.all_input_nodes[0]
    return node


def is_operand(node: Node) -> bool:
    return is_static_dequantize(node := without_copies(node)) and converts_int8(node)


def operand(node: object) -> Operand:
    """The int8 tensor behind a float one."""
    if not (isinstance(node, Node) and is_operand(node)):
        raise IneligibleError("Its input is not quantized.")
    node = without_copies(node)
    return Operand(without_copies(node.all_input_nodes[0]), QParams.of(node))


def requantization(factor: float, largest: float) -> tuple[int, int]:
    """The multiplier and shift that scale a sum by `factor`. The kernels shift it in int32."""
    multiplier, shift = cortex_m.load().fixed_point(factor)
    if max(largest, 1) * 2 ** max(shift, 0) >= _INT32_LIMIT:
        raise IneligibleError("With these scales, its sums could overflow the kernel's 32 bits.")
    # No int32 is large enough to survive a smaller factor.
    return (multiplier, shift) if shift >= _LEAST_SHIFT else (0, 0)
