"""Runs a saved method that has no NPU partition on ExecuTorch's own runtime."""

import torch
from executorch.exir import schema
from executorch.exir.tensor import stride_from_dim_order
from executorch.runtime import Runtime

from neutron_recipes.errors import ModelError
from neutron_recipes.programs.plan import SavedMethod, is_external


def runs_on_runtime(method: SavedMethod) -> bool:
    """The host's runtime lacks Cortex-M kernels, and nothing would stop it in an endless loop."""
    runtime = Runtime.get()
    loops = any(
        isinstance(each, schema.JumpFalseCall) and each.destination_instruction <= position
        for position, each in enumerate(method.instructions)
    )
    return (
        not (loops or any(map(is_external, method.values)))
        and len(method.inputs) == len(method.plan.inputs)
        and runtime.operator_registry.operator_names.issuperset(method.kernels)
        and all(runtime.backend_registry.is_available(each.backend) for each in method.delegates)
        and not any(each.npu for each in method.delegates)
    )


class RuntimeRunner:
    def __init__(self, data: bytes, method: SavedMethod) -> None:
        self._saved = method
        try:
            # The program too, since its method does not keep the file's bytes alive.
            self._program = Runtime.get().load_program(data)
            self._method = self._program.load_method(method.name)
        except RuntimeError as error:
            raise self._failure("load", error) from error

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        laid_out = [
            torch.empty_strided(
                port.shape, stride_from_dim_order(port.shape, port.dim_order), dtype=tensor.dtype
            ).copy_(tensor)
            for tensor, port in zip(inputs, self._saved.inputs, strict=True)
        ]
        try:
            results = self._method.execute(laid_out)
        except RuntimeError as error:
            raise self._failure("run", error) from error
        return [results[port.index].clone() for port in self._saved.outputs]

    def _failure(self, action: str, error: Exception) -> ModelError:
        cause = str(error).partition("\n")[0]
        return ModelError(
            f"ExecuTorch's runtime cannot {action} method {self._saved.name!r}: {cause}"
        )
