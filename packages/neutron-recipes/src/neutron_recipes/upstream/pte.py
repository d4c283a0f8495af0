"""Private names of ExecuTorch and torch that reading and running a saved program need."""

from typing import Any, NamedTuple

from executorch.exir._serialize import _program


class Parameter(NamedTuple):
    name: str
    type: str
    is_out: bool


def parse_pte(data: bytes) -> Any:
    """The file's `program`, `mutable_data` and `named_data`, in the classes of `exir.schema`."""
    return _program.deserialize_pte_binary(data)


def serialize_pte(file: Any) -> bytes:
    return bytes(_program.serialize_pte_binary(file))


def parameters_of(operator: Any) -> list[Parameter]:
    return [
        Parameter(each.name, str(each.type), each.is_out) for each in operator._schema.arguments
    ]
