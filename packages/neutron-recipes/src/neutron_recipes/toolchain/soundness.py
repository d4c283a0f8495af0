"""Checks a partition's TFLite graph, which ExecuTorch's converter can get wrong in silence."""

from typing import Any

from executorch.backends.nxp.backend.ir.lib.tflite.Model import Model
from executorch.backends.nxp.backend.ir.lib.tflite.TensorType import TensorType

from neutron_recipes.errors import ModelError

_ABSENT_OPERAND = -1


def check_graph(tflite_model: bytes) -> None:
    """Raise `ModelError` unless each tensor is written once, before it is read, and has a scale."""
    model = Model.GetRootAs(tflite_model, 0)
    graph = model.Subgraphs(0)
    tensors = [graph.Tensors(index) for index in range(graph.TensorsLength())]
    constants = {
        index for index, tensor in enumerate(tensors) if model.Buffers(tensor.Buffer()).DataLength()
    }
    written = {*constants, *_indices(graph, "Inputs")}

    def refuse(index: int, problem: str) -> None:
        name = tensors[index].Name().decode(errors="replace")
        raise ModelError(f"ExecuTorch made a broken TFLite graph: tensor {name!r} {problem}.")

    def read(owner: Any, side: str) -> None:
        for index in _indices(owner, side):
            tensor = tensors[index]
            if index not in written and 0 not in _indices(tensor, "Shape"):
                refuse(index, "is read, but nothing has written it")
            scales = tensor.Quantization()
            is_scaled = index in constants or (scales and scales.ScaleLength())
            if tensor.Type() == TensorType.INT8 and not is_scaled:
                refuse(index, "is int8 and has no scale")

    for position in range(graph.OperatorsLength()):
        operator = graph.Operators(position)
        read(operator, "Inputs")
        for index in _indices(operator, "Outputs"):
            if index in written:
                refuse(index, "is written twice")
            written.add(index)
    read(graph, "Outputs")


def _indices(table: Any, field: str) -> list[int]:
    values = map(getattr(table, field), range(getattr(table, f"{field}Length")()))
    return [value for value in values if value != _ABSENT_OPERAND]
