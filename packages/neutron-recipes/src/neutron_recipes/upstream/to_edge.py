"""ExecuTorch's `to_edge_transform_and_lower`, without the passes that have nothing to do.

Eight of its passes each trace the whole graph, most of them for a kind of call that few graphs
have. Asking a pass what it would make of each call takes a tenth of that time.
"""

import contextlib
import inspect
import operator
from collections.abc import Callable
from typing import Any

from executorch.exir import EdgeCompileConfig, EdgeProgramManager, passes
from executorch.exir.pass_base import ExportPass, NodeMetadata, ProxyValue
from executorch.exir.program import _program
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from torch.fx.passes.infra.pass_base import PassResult

from neutron_recipes.upstream.private_names import schema_of
from neutron_recipes.upstream.rebinding import rebound, undecorated

# Each does all of its work in `call_operator`.
_CALL_BY_CALL = (
    passes.NormalizeTransposePass,
    passes.ReplaceBrokenOpsWithFunctionalOpsPass,
    passes.ScalarToTensorPass,
    passes.SymToTensorPass,
    _program.RemoveMixedTypeOperators,
    _program.MemoryFormatOpsPass,
)


def to_edge_transform_and_lower(*arguments: Any, **options: Any) -> EdgeProgramManager:
    """Takes and gives what ExecuTorch's does."""
    generate = rebound(
        _program._generate_edge_program,
        _get_aten_to_edge_passes=_aten_to_edge_passes,
        MemoryFormatOpsPass=lambda: _unless_idle(_program.MemoryFormatOpsPass()),
    )
    to_edge = rebound(_program._gen_edge_manager_for_partitioners, _generate_edge_program=generate)
    stock = undecorated(_program.to_edge_transform_and_lower)
    return rebound(stock, _gen_edge_manager_for_partitioners=to_edge)(*arguments, **options)


def _aten_to_edge_passes(config: EdgeCompileConfig) -> tuple[list[Any], list[Any]]:
    before, after = _program._get_aten_to_edge_passes(config)
    return list(map(_unless_idle, before)), after


def _unless_idle(stock: Callable[[GraphModule], PassResult]) -> Callable[[GraphModule], PassResult]:
    kind = type(inspect.unwrap(stock))
    if kind not in _CALL_BY_CALL:
        return stock

    def run(graph: GraphModule) -> PassResult:
        probe = _PROBES[kind]()
        calls = (node for node in graph.graph.nodes if node.op == "call_function")
        return PassResult(graph, False) if all(map(probe.keeps, calls)) else stock(graph)

    return run


class _ChangeError(Exception):
    """The pass has made a call other than the one that it was shown."""


class _Probe(ExportPass):
    """Takes the place of the base class, which would trace the calls that a pass makes."""

    def keeps(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return True
        if schema_of(node.target) is None:
            return False
        args, kwargs = map_arg(
            (node.args, node.kwargs), lambda each: ProxyValue(each.meta.get("val"), each)
        )
        self._shown = _identities(node.target, args, kwargs)
        with contextlib.suppress(_ChangeError):
            self.call_operator(node.target, args, kwargs, NodeMetadata(node.meta))
            return True
        return False

    def call_operator(self, op: Any, args: Any, kwargs: Any, meta: NodeMetadata) -> None:
        if _identities(op, args, kwargs) != self._shown:
            raise _ChangeError


_PROBES = {kind: type(f"{kind.__name__}Probe", (kind, _Probe), {}) for kind in _CALL_BY_CALL}


def _identities(*call: Any) -> Any:
    return map_aggregate(call, id)
