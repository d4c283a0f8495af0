"""A method as one flat graph, with the contents of every delegate in place of its call."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from executorch.exir import memory
from executorch.exir.lowered_backend_module import LoweredBackendModule
from torch.export import ExportedProgram
from torch.fx import Node

from neutron_recipes.graph.io import user_inputs, user_outputs
from neutron_recipes.graph.operators import is_qdq, is_quantize
from neutron_recipes.programs.method import called_delegate, is_neutron


@dataclass(eq=False)
class Step:
    """An input of the method, or a call of an operator."""

    node: Node
    delegate: LoweredBackendModule | None = None
    inputs: list["Step"] = field(default_factory=list)
    users: list["Step"] = field(default_factory=list)
    # Whether it depends on weights alone.
    is_constant: bool = False

    @property
    def is_conversion(self) -> bool:
        return is_qdq(self.node)

    def producers(self) -> Iterator["Step"]:
        """The steps whose results this one takes, looking through (de)quantization."""
        for step in self.inputs:
            yield from step.producers() if step.is_conversion else [step]

    def consumers(self) -> Iterator["Step"]:
        for step in self.users:
            yield from step.consumers() if step.is_conversion else [step]


class Dataflow:
    """`steps` are in the order of execution, and do not include `inputs`."""

    def __init__(self, program: ExportedProgram) -> None:
        self.inputs = [Step(node) for node in user_inputs(program)]
        self.steps: list[Step] = []
        self.outputs = self._inline(program, list(self.inputs), None)

    def _inline(
        self,
        program: ExportedProgram,
        arguments: list[Step | None],
        delegate: LoweredBackendModule | None,
    ) -> list[Step | None]:
        # A step, or a list of them for a delegate's call. Weights have no entry.
        results: dict[Any, Any] = dict(zip(user_inputs(program), arguments, strict=True))
        for node in program.graph.nodes:
            if node.op != "call_function":
                continue
            if (called := called_delegate(node)) is not None:
                passed = [results.get(each) for each in node.args[1:]]
                results[node] = self._inline(called.original_module, passed, called)
            elif node.target is operator.getitem:
                whole = results[node.args[0]]
                results[node] = whole[node.args[1]] if isinstance(whole, list) else whole
            else:
                inputs = filter(None, map(results.get, node.all_input_nodes))
                results[node] = self._add(node, list(dict.fromkeys(inputs)), delegate)
        return [results.get(node) for node in user_outputs(program).values()]

    def _add(self, node: Node, inputs: list[Step], delegate: LoweredBackendModule | None) -> Step:
        step = Step(node, delegate, inputs, is_constant=all(each.is_constant for each in inputs))
        for each in inputs:
            each.users.append(step)
        self.steps.append(step)
        return step


def step_ids(flow: Dataflow) -> dict[Step, str]:
    """Name the inputs and the steps that count as operators."""
    steps = (step for step in flow.steps if step.node.target is not memory.alloc)
    operators = (step for step in steps if not step.is_conversion or _is_stray(step, flow))
    return {
        **{step: f"input{index}" for index, step in enumerate(flow.inputs)},
        **{step: f"op{index}" for index, step in enumerate(operators)},
    }


def _is_stray(conversion: Step, flow: Dataflow) -> bool:
    """Whether a (de)quantization on the CPU is neither at the boundary nor an operator's own."""
    if is_neutron(conversion.delegate):
        return False
    if is_quantize(conversion.node):
        is_boundary = any(step in flow.inputs for step in conversion.inputs)
    else:
        is_boundary = conversion in flow.outputs
    neighbours = [*conversion.producers(), *conversion.consumers()]
    return not is_boundary and all(
        step in flow.inputs or is_neutron(step.delegate) for step in neighbours
    )
