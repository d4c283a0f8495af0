"""What a node calls, in ATen and edge graphs alike."""

from typing import Any

from torch.fx import Node

from neutron_recipes.upstream.private_names import schema_of


def overload_name(operator: Any) -> str:
    """Such as `aten.relu.default`."""
    if not hasattr(operator, "namespace"):
        return str(getattr(operator, "__name__", operator))
    return f"{operator.namespace}.{'.'.join(operator.__name__.split('.')[-2:])}"


def operator_name(node: Node) -> str:
    return overload_name(node.target)


def short_name(operator: str) -> str:
    """`relu` for `aten.relu.default` and for `aten.relu_.default`."""
    return operator.split(".")[-2:][0].removesuffix("_")


def calls(node: object, *names: str) -> bool:
    """Whether `node` calls an operator with one of these short names."""
    return (
        isinstance(node, Node)
        and node.op == "call_function"
        and short_name(operator_name(node)) in names
    )


def argument_names(node: Node) -> list[str]:
    schema = schema_of(node.target)
    return [argument.name for argument in schema.arguments] if schema else []


def arguments(node: Node) -> dict[str, Any]:
    """By name, with the defaults filled in."""
    schema = schema_of(node.target)
    defaults = {each.name: each.default_value for each in schema.arguments} if schema else {}
    return defaults | dict(zip(defaults, node.args, strict=False)) | node.kwargs


def set_argument(node: Node, name: str, value: Any) -> None:
    position = argument_names(node).index(name)
    if name in node.kwargs:
        node.update_kwarg(name, value)
    else:
        given = list(arguments(node).values())[: max(position + 1, len(node.args))]
        node.args = (*given[:position], value, *given[position + 1 :])


def is_quantize(node: Node) -> bool:
    return calls(node, "quantize_per_tensor", "quantize_per_channel")


def is_dequantize(node: Node) -> bool:
    return calls(node, "dequantize_per_tensor", "dequantize_per_channel")


def is_qdq(node: Node) -> bool:
    return is_quantize(node) or is_dequantize(node)


def is_static_quantize(node: Node) -> bool:
    """With one scale, which is a plain number."""
    return is_quantize(node) and isinstance(node.args[1], float)


def is_static_dequantize(node: Node) -> bool:
    return is_dequantize(node) and isinstance(node.args[1], float)


def running_variance(node: Node) -> Node | None:
    """A BatchNorm's, if `node` is one. Without statistics it is the same in training."""
    return arguments(node)["running_var"] if calls(node, "batch_norm") else None
