"""Private names of ExecuTorch and torch that have no public equivalent.

Reading one that is gone raises by itself. Writing one would not, so `overwrite` checks first.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import executorch.export
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, _warnings
from executorch.exir.dialects._ops import ops
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.prepare import _get_edge_or_node_to_group_id
from torchao.quantization.pt2e.quantizer import QuantizationAnnotation

ExperimentalWarning: type[Warning] = _warnings.ExperimentalWarning
observer_groups: Callable[[Any], dict[Any, int]] = _get_edge_or_node_to_group_id
edge_ops: Any = ops.edge
copy_in_order: Any = ops.edge.dim_order_ops._to_dim_order_copy.default


def overwrite(owner: object, name: str, value: object) -> None:
    if not hasattr(owner, name):
        raise AttributeError(
            f"{type(owner).__name__} has no {name!r} in this ExecuTorch, so neutron-recipes "
            "cannot work with it. Upgrade neutron-recipes, or install an ExecuTorch that it names."
        )
    setattr(owner, name, value)


def recipes_are_stable() -> bool:
    """Whether the installed ExecuTorch marks its recipe API neither experimental nor deprecated."""
    names = ("ExportRecipe", "ExportSession", "export")
    # Both of ExecuTorch's decorators leave this attribute (PEP 702).
    return not any(hasattr(getattr(executorch.export, name), "__deprecated__") for name in names)


def edge_compile_config() -> EdgeCompileConfig:
    # Equal to XNNPACK's, as `combine` demands. With the check off, no exception list is needed.
    return EdgeCompileConfig(_check_ir_validity=False)


def etrecord_of(manager: EdgeProgramManager) -> Any:
    return manager._etrecord


def schema_of(operator: Any) -> Any:
    """None for what is no operator of torch's, such as Python's arithmetic."""
    return operator._schema if hasattr(operator, "overloadpacket") else None


@contextlib.contextmanager
def watching_edits(
    graph: GraphModule, created: Callable[[Node], None], erased: Callable[[Node], None]
) -> Iterator[None]:
    graph._register_create_node_hook(created)
    graph._register_erase_node_hook(erased)
    try:
        yield
    finally:
        graph._unregister_create_node_hook(created)
        graph._unregister_erase_node_hook(erased)


def new_annotation() -> QuantizationAnnotation:
    return QuantizationAnnotation(_annotated=True)
