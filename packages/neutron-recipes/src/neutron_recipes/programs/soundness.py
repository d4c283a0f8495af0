"""Checks that the parts of a saved method fit together, so that later code can trust them."""

import re
from collections.abc import Iterator
from typing import Any

from executorch.exir import schema

from neutron_recipes.programs.plan import (
    TENSOR_LISTS,
    SavedMethod,
    kernel_name,
    size_bytes,
    stored_data,
)

_MAX_RANK = 16  # The runtime's `kTensorDimensionLimit`.
_KERNEL_NAME = re.compile(r"\w+::\w+(\.\w+)?", re.ASCII)


def plan_faults(file: Any, plan: schema.ExecutionPlan) -> Iterator[str]:
    values = [each.val for each in plan.values]
    if not plan.name or len(plan.chains) != 1:
        yield "a method has no name, or not one list of instructions"
    if not all(_KERNEL_NAME.fullmatch(kernel_name(each)) for each in plan.operators):
        yield "a kernel's name is garbled"
    if not all(each.id for each in plan.delegates):
        yield "a delegate has no backend"
    if any(size < 0 for size in plan.non_const_buffer_sizes):
        yield "the arena has a negative size"
    if any(index not in range(count) for index, count in _references(plan, values)):
        yield "a method refers to something that the file does not have"
    for value in values:
        if value is None:
            yield "a value has no type"
        if isinstance(value, schema.Tensor):
            yield from _tensor_faults(file, plan, value)


def call_faults(method: SavedMethod) -> Iterator[str]:
    for call in method.calls.values():
        if call.delegate and call.delegate.npu:
            positions = (call.delegate.npu.input_count, *call.delegate.npu.channels_last)
            are_tensors = tuple(method.tensors(call.arguments)) == call.arguments
            if not are_tensors or max(positions) >= len(call.arguments):
                yield "a partition does not fit its arguments"


def _references(plan: schema.ExecutionPlan, values: list[Any]) -> Iterator[tuple[int, int]]:
    """Every index, with the length of the list that it points into."""
    indices = [*plan.inputs, *plan.outputs]
    instructions = [each.instr_args for each in plan.chains[0].instructions]
    for each in instructions:
        if isinstance(each, schema.KernelCall):
            yield each.op_index, len(plan.operators)
            indices += each.args
        elif isinstance(each, schema.DelegateCall):
            yield each.delegate_index, len(plan.delegates)
            indices += each.args
        elif isinstance(each, schema.JumpFalseCall):
            yield each.destination_instruction, len(instructions) + 1
            indices.append(each.cond_value_index)
        else:
            indices += vars(each).values()
    for value in values:
        if isinstance(value, (schema.IntList, *TENSOR_LISTS)):
            is_optional = isinstance(value, schema.OptionalTensorList)
            indices += [each for each in value.items if not (is_optional and each == -1)]
    yield from ((index, len(values)) for index in indices)


def _tensor_faults(file: Any, plan: schema.ExecutionPlan, tensor: schema.Tensor) -> Iterator[str]:
    rank = len(tensor.sizes)
    if rank > _MAX_RANK or sorted(tensor.dim_order) != list(range(rank)):
        yield "a tensor has impossible dimensions"
    if any(size < 0 for size in tensor.sizes):
        yield "a tensor has a negative size"
    if (data := stored_data(file, tensor)) is not None and len(data) < size_bytes(tensor):
        yield "a constant is cut short"
    if place := tensor.allocation_info:
        sizes = plan.non_const_buffer_sizes
        end = place.memory_offset + size_bytes(tensor)
        if place.memory_id not in range(1, len(sizes)) or end > sizes[place.memory_id]:
            yield "a tensor lies outside the arena"
