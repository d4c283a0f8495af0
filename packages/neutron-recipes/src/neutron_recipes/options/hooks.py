"""Runs the user's hooks, so that a failure names the hook."""

from collections.abc import Callable, Sequence
from typing import Any

from executorch.exir import EdgeProgramManager
from torch.fx import GraphModule

from neutron_recipes.errors import HookError

GraphPass = Callable[[GraphModule], Any]
EdgeTransform = Callable[[EdgeProgramManager], EdgeProgramManager]


def call_hook(field: str, hook: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return hook(*arguments)
    except Exception as error:
        raise HookError(f"{_label(field, hook)} failed: {error!r}") from error


def run_graph_passes(
    field: str, passes: Sequence[GraphPass] | None, graph: GraphModule
) -> GraphModule:
    """A pass may return a module, a `PassResult`, or nothing if it worked in place."""
    for graph_pass in passes or ():
        result = call_hook(field, graph_pass, graph)
        if result is not None:
            graph = getattr(result, "graph_module", result)
            _check_result(field, graph_pass, graph, GraphModule)
        # The module is called next, so edits of the graph must reach its code.
        graph.recompile()
    return graph


def run_edge_transforms(
    field: str, transforms: Sequence[EdgeTransform], manager: EdgeProgramManager
) -> EdgeProgramManager:
    for transform in transforms:
        manager = call_hook(field, transform, manager)
        _check_result(field, transform, manager, EdgeProgramManager)
    return manager


def _check_result(field: str, hook: object, result: object, expected: type) -> None:
    if not isinstance(result, expected):
        raise HookError(
            f"{_label(field, hook)} must return the {expected.__name__}, "
            f"but returned {type(result).__name__}."
        )


def _label(field: str, hook: object) -> str:
    function = getattr(hook, "func", hook)  # of a functools.partial
    return f"The hook {getattr(function, '__qualname__', type(function).__name__)} in {field}"
