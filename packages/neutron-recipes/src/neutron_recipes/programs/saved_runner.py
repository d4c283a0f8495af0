"""Runs a saved method on the host, instruction by instruction, in an arena as the runtime does."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from executorch.exir import schema
from executorch.exir.tensor import get_scalar_type, stride_from_dim_order
from executorch.runtime import Runtime

from neutron_recipes.errors import ModelError, NeutronError
from neutron_recipes.programs.kernels import find_kernel
from neutron_recipes.programs.litert import LiteRtPartition
from neutron_recipes.programs.plan import (
    TENSOR_LISTS,
    Call,
    SavedMethod,
    is_external,
    size_bytes,
    stored_data,
)
from neutron_recipes.toolchain.compiler import BOARD_BACKEND_ID, HOST_BACKEND_ID
from neutron_recipes.toolchain.host_backend import HostPayload
from neutron_recipes.upstream.pte import serialize_pte

_MAX_ARENA_BYTES = 2 << 30
_MAX_INSTRUCTIONS = 200_000


class SavedRunner:
    def __init__(self, method: SavedMethod) -> None:
        self._method = method
        # From numpy, whose zeros take no memory until they are used.
        sizes = [0, *method.plan.non_const_buffer_sizes[1:]]
        self._arenas = [torch.from_numpy(np.zeros(size, np.uint8)) for size in sizes]
        self._values: list[Any] = []
        self._steps: dict[int, Callable[[], None]] = {}
        self._guarded(self._load)

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        plan = self._method.plan
        for port, tensor in zip(self._method.inputs, inputs, strict=True):
            self._store(plan.inputs[port.index], tensor)
        outputs: list[torch.Tensor] = self._guarded(self._run)
        return outputs

    def _guarded(self, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except NeutronError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise ModelError(
                f"Method {self._method.name!r} of the saved program cannot run here: {cause}"
            ) from error

    def _load(self) -> None:
        self._values = list(map(self._initial, self._method.values))
        partitions = [at for at, call in self._method.calls.items() if call.delegate]
        for position, call in self._method.calls.items():
            if call.delegate is None:
                step = functools.partial(self._call_kernel, call, find_kernel(call.name))
            elif call.name == HOST_BACKEND_ID:
                outputs = [self._like(self._method.values[each]) for each in call.results]
                payload = HostPayload.from_bytes(call.delegate.payload)
                partition = LiteRtPartition(payload, str(partitions.index(position)), outputs)
                step = functools.partial(self._call_partition, call, partition)
            else:
                # The program and not its method, which does not keep the file's bytes alive.
                alone = _load_alone(self._method, position)
                step = functools.partial(self._call_on_runtime, call, alone)
            self._steps[position] = step

    def _run(self) -> list[torch.Tensor]:
        instructions, position = self._method.instructions, 0
        for _ in range(_MAX_INSTRUCTIONS):
            if position == len(instructions):
                slots = self._method.plan.outputs
                return [self._values[slots[port.index]].clone() for port in self._method.outputs]
            instruction = instructions[position]
            if position in self._steps:
                self._steps[position]()
            elif isinstance(instruction, schema.MoveCall):
                self._values[instruction.move_to] = self._values[instruction.move_from]
            position += 1
            if isinstance(instruction, schema.JumpFalseCall):
                condition = torch.as_tensor(self._values[instruction.cond_value_index])
                position = position if condition.all() else instruction.destination_instruction
        raise RuntimeError(f"it has not ended after {_MAX_INSTRUCTIONS:,} instructions")

    def _call_kernel(self, call: Call, kernel: Callable[[Sequence[Any]], Any]) -> None:
        self._store(call.arguments[-1], kernel([self._fetch(each) for each in call.arguments]))

    def _call_partition(self, call: Call, partition: LiteRtPartition) -> None:
        inputs = map(self._fetch, call.arguments[: -len(call.results)])
        for index, result in zip(call.results, partition(*inputs), strict=True):
            self._store(index, result)

    def _call_on_runtime(self, call: Call, alone: Any) -> None:
        arguments = [self._fetch(each).clone() for each in call.arguments]
        results = alone.load_method(self._method.name).execute(arguments)
        for index, result in zip(call.arguments, results, strict=True):
            if index in call.results:
                self._store(index, result.clone())

    def _initial(self, value: Any) -> Any:
        if isinstance(value, (schema.IntList, *TENSOR_LISTS, schema.Null)):
            return None
        if isinstance(value, schema.Double):
            return float(value.double_val)
        if not isinstance(value, schema.Tensor):
            (plain,) = vars(value).values()
            return plain
        data, size = stored_data(self._method.file, value), size_bytes(value)
        if place := value.allocation_info:
            memory = self._arenas[place.memory_id][place.memory_offset :][:size]
        elif data is None and size:
            return None  # A view, or a tensor that the caller provides.
        else:
            memory = torch.empty(size, dtype=torch.uint8)
        if data:
            memory.numpy()[:] = np.frombuffer(data, np.uint8, size)
        typed = memory.view(get_scalar_type(value.scalar_type))
        return typed.as_strided(value.sizes, stride_from_dim_order(value.sizes, value.dim_order))

    def _like(self, tensor: schema.Tensor) -> torch.Tensor:
        strides = stride_from_dim_order(tensor.sizes, tensor.dim_order)
        dtype = get_scalar_type(tensor.scalar_type)
        return torch.empty_strided(tensor.sizes, strides, dtype=dtype, device="meta")

    def _fetch(self, index: int) -> Any:
        declared = self._method.values[index]
        if isinstance(declared, (schema.IntList, *TENSOR_LISTS)):
            return [None if each < 0 else self._values[each] for each in declared.items]
        return self._values[index]

    def _store(self, index: int, result: Any) -> None:
        declared = self._method.values[index]
        if isinstance(declared, TENSOR_LISTS):
            # An out variant with a list of outputs has filled them, and returns nothing.
            for member, each in zip(declared.items, result or (), strict=False):
                self._store(member, each)
        elif not getattr(declared, "allocation_info", None):
            self._values[index] = result
        elif size_bytes(declared):
            if declared.shape_dynamism != schema.TensorShapeDynamism.STATIC:
                resized = dataclasses.replace(declared, sizes=list(result.shape), data_buffer_idx=0)
                self._values[index] = self._initial(resized)
            target = self._values[index]
            # Cloned, because a view's source may overlap it.
            target.copy_(result.reshape(target.shape).clone())


def check_runnable(method: SavedMethod) -> None:
    if any(each.backend == BOARD_BACKEND_ID for each in method.delegates):
        raise ModelError(
            "A saved board program cannot run on the host: its partitions are microcode, which "
            "only the NPU runs, and the compiler's input is not in the file. Use the export "
            'itself, or a host program that is made with the same options and compiler="host".'
        )
    if any(map(is_external, method.values)):
        raise ModelError("The program's weights are in a .ptd file, which is not supported.")
    if (arena := sum(method.plan.non_const_buffer_sizes[1:])) > _MAX_ARENA_BYTES:
        raise ModelError(f"The arena of {arena:,} bytes is over the limit of 2 GiB for simulation.")


def _load_alone(method: SavedMethod, position: int) -> Any:
    """Another backend's call on ExecuTorch's runtime, as a program that returns its arguments."""
    call, instruction = method.calls[position], method.instructions[position]
    runtime = Runtime.get()
    if not runtime.backend_registry.is_available(call.name):
        raise ModelError(f"The program needs {call.name}, which ExecuTorch does not have here.")
    only_call = schema.Instruction(dataclasses.replace(instruction, delegate_index=0))
    plan = dataclasses.replace(
        method.plan,
        inputs=list(call.arguments),
        outputs=list(call.arguments),
        chains=[schema.Chain([], [], [only_call], None)],
        operators=[],
        delegates=[method.plan.delegates[instruction.delegate_index]],
    )
    program = dataclasses.replace(method.file.program, execution_plan=[plan])
    data = serialize_pte(dataclasses.replace(method.file, program=program))
    return runtime.load_program(data)
