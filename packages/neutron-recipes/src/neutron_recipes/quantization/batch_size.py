"""Lets a graph that was captured at the deployed batch size train at any other.

Capture turns `x.size(0)` into a constant. A dynamic capture would quantize to other bytes, so the
graph stays static, and those constants follow the real batch size only while it trains.
"""

import contextlib
import dataclasses
import logging
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

from neutron_recipes.errors import ModelError
from neutron_recipes.graph.notes import add_note, note_of
from neutron_recipes.inputs.models import in_eval_mode
from neutron_recipes.inputs.spec import InputSpecs, get_example_input
from neutron_recipes.upstream.isolation import failed_tracing_unlogged

logger = logging.getLogger(__name__)


# Their integers are hyperparameters, so a graph of nothing else needs no second capture.
_LAYERS = tuple(
    f"aten.{name}"
    for name in ("batch_norm", "conv", "dropout", "flatten", "linear", "max_pool", "relu")
)


def has_fixed_batch_size(captured: GraphModule) -> bool:
    """Whether the graph reshapes to a first size of its own, not to the one that it is given."""
    reshapes = (torch.ops.aten.view.default, torch.ops.aten.reshape.default)
    return any(
        node.target in reshapes and list(node.args[1][:1]) != [-1] for node in captured.graph.nodes
    )


class BatchConstants:
    """The arguments of a captured graph that are multiples of its batch size."""

    def __init__(self, model: nn.Module, specs: InputSpecs) -> None:
        self._model = model
        self._specs = specs
        self._batch = specs[0].shape[0] if specs[0].shape else 1
        self._count = 0

    def mark(self, captured: GraphModule) -> None:
        """Find them: they double in a second capture at twice the batch size."""
        calls = (node for node in captured.graph.nodes if node.op == "call_function")
        if all(str(node.target).startswith(_LAYERS) for node in calls):
            return
        twins = self._capture_at_twice_the_size()
        for node in captured.graph.nodes:
            twin = twins.get((node.name, node.target))
            pairs = zip(_leaves(node), _leaves(twin), strict=False) if twin else ()
            constants = {
                position: value
                for position, (value, doubled) in enumerate(pairs)
                if type(value) is int and value > 0 and doubled == 2 * value
            }
            if constants:
                add_note(node, batch_constants=tuple(constants.items()))
                self._count += len(constants)

    @contextlib.contextmanager
    def following_the_input(self, prepared: GraphModule) -> Iterator[None]:
        marks = [
            (node, position, value)
            for node in prepared.graph.nodes
            for position, value in note_of(node).batch_constants
            if _leaves(node)[position : position + 1] == [value]
        ]
        with contextlib.ExitStack() as undo:
            if len(marks) < self._count:
                undo.enter_context(prepared.register_forward_pre_hook(self._refuse_other_sizes))
            elif marks:
                undo.callback(prepared.recompile)
                undo.callback(prepared.graph.eliminate_dead_code)
                for node, position, value in marks:
                    _set_leaf(node, position, self._scaled_size(node, value))
                    undo.callback(_set_leaf, node, position, value)
                prepared.recompile()
            yield

    def _capture_at_twice_the_size(self) -> dict[tuple[str, Any], Node]:
        doubled = [
            dataclasses.replace(spec, shape=(2 * self._batch, *spec.shape[1:]))
            if spec.shape[:1] == (self._batch,)
            else spec
            for spec in self._specs
        ]
        try:
            with in_eval_mode(self._model), failed_tracing_unlogged():
                program = torch.export.export(self._model, get_example_input(doubled), strict=True)
        except Exception as error:
            logger.info("The model takes no batch size but the deployed one: %s", error)
            return {}
        return {(node.name, node.target): node for node in program.graph.nodes}

    def _scaled_size(self, user: Node, value: int) -> Node:
        graph = user.graph
        first_input = graph.find_nodes(op="placeholder")[0]
        with graph.inserting_before(user):
            batch = graph.call_function(torch.ops.aten.sym_size.int, (first_input, 0))
            product = graph.call_function(operator.mul, (batch, value))
            return graph.call_function(operator.floordiv, (product, self._batch))

    def _refuse_other_sizes(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if inputs and len(inputs[0]) != self._batch:
            raise ModelError(
                f"train_fn used a batch of {len(inputs[0])}, but this model computes with its "
                f"batch size, which quantization has fixed at {self._batch}. Train with batches of "
                f"{self._batch}, or use the batch size for shapes only."
            )


def _leaves(node: Node) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate(node.args, leaves.append)
    return leaves


def _set_leaf(node: Node, position: int, value: Any) -> None:
    leaves = _leaves(node)
    leaves[position] = value
    replacements = iter(leaves)
    node.args = map_aggregate(node.args, lambda _: next(replacements))
