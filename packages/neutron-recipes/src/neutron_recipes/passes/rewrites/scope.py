"""What a rule may know of its graph, and the pieces that rules build with."""

import functools
import operator
from typing import Any

import torch
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer
from executorch.backends.nxp.quantizer.patterns import SharedSpecPattern
from torch import nn
from torch.fx import GraphModule, Node

from neutron_recipes.graph.aliases import viewed, writers_of, writes
from neutron_recipes.graph.constants import Constants
from neutron_recipes.graph.editing import add_call, add_constant, shape_of, stored_value
from neutron_recipes.graph.operators import calls
from neutron_recipes.passes.rewrites.marks import is_made, is_rewritable, mark_made

aten = torch.ops.aten


class Scope:
    """`trains` is whether a `train_fn` is going to change the parameters."""

    def __init__(self, graph: GraphModule, target: str, *, is_qat: bool, trains: bool) -> None:
        self.is_qat = is_qat
        self._target = target
        self.trains = trains
        self._constants = Constants(graph.graph, self._fixed_tensor)

    def constant(self, argument: object) -> torch.Tensor | None:
        """A number, or a tensor that neither the inputs nor training can change."""
        if isinstance(argument, (int, float)):
            return torch.tensor(float(argument))
        if not isinstance(argument, Node) or any(writers_of(argument)):
            return None
        value = self._constants.value(argument)
        return value.float() if isinstance(value, torch.Tensor) else None

    def can_replace(self, node: Node) -> bool:
        """Whether `node` is a float32 activation, and an equal tensor would do in its place."""
        if not (node.users and whole_of(node).all_input_nodes) or self._constants.holds(node):
            return False
        source = source_of(whole_of(node))
        if not all(map(_is_static_float, (node, source))):
            return False
        return not writes(node) or _is_scratch(source)

    def is_written(self, node: Node) -> bool:
        """Whether `node`'s memory is written to after `node` has its value."""
        return any(each > node for each in writers_of(node))

    def is_quantized(self, node: Node) -> bool:
        """Whether `node` gets a range, which operators that only move values need to inherit."""
        while not (node.op == "placeholder" or is_made(node) or is_rewritable(node)):
            if calls(node, "getitem") or (calls(node, "batch_norm") and not self.is_qat):
                node = node.all_input_nodes[0]
            elif node.target not in self._patterns:
                # ExecuTorch turns these into operators that it quantizes.
                return calls(node, "conv1d", "conv_transpose1d", "split", "split_with_sizes")
            elif isinstance(self._patterns[node.target], SharedSpecPattern):
                node = node.all_input_nodes[0]
            else:
                break
        return True

    def has_pattern(self, target: object) -> bool:
        return target in self._patterns

    @functools.cached_property
    def _patterns(self) -> dict[object, object]:
        quantizer = NeutronQuantizer(NeutronTargetSpec(self._target), is_qat=self.is_qat)
        return {target: each.pattern for target, each in quantizer.op_to_quantizer.items()}

    def _fixed_tensor(self, node: Node) -> torch.Tensor | None:
        value = stored_value(node)
        if value is None or any(writers_of(node)) or (self.trains and value.requires_grad):
            return None
        return value


def call(before: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    node = add_call(before, target, *args, **kwargs)
    mark_made(node)
    return node


def constant(user: Node, value: float | torch.Tensor) -> Node:
    tensor = torch.as_tensor(value, dtype=torch.float32).clone()
    return add_constant(user, "_rewritten", nn.Parameter(tensor, requires_grad=False))


def source_of(node: Node) -> Node:
    return node.all_input_nodes[0]


def whole_of(node: Node) -> Node:
    """The call with several results that `node` picks one of, or else `node`."""
    return source_of(node) if node.target is operator.getitem else node


def dim_of(node: Node, dim: int) -> int:
    return dim % len(shape_of(node))


def _is_static_float(node: Node) -> bool:
    value = node.meta.get("val")
    return (
        isinstance(value, torch.Tensor)
        and value.dtype == torch.float32
        and all(isinstance(size, int) for size in value.shape[1:])
    )


def _is_scratch(node: Node) -> bool:
    """Whether no view, input or buffer shares `node`'s memory, so that nothing sees a write."""
    while sum(viewed(user) is node for user in node.users) == 1:
        if (source := viewed(node)) is None:
            return node.op == "call_function"
        node = source
    return False
