"""`EdgeProgramManager.to_executorch`, without reading the whole graph for each view.

ExecuTorch 1.6 does that twice: to see whether a write makes a copy necessary, and to hand the
view's new spec to its aliases.
"""

from typing import Any

from executorch.exir import EdgeProgramManager, ExecutorchBackendConfig, ExecutorchProgramManager
from executorch.exir.passes import replace_view_copy_with_view_pass as views
from executorch.exir.program import _program
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult
from torch.utils import _pytree

from neutron_recipes.upstream.rebinding import rebound, undecorated


def to_executorch(
    manager: EdgeProgramManager, config: ExecutorchBackendConfig
) -> ExecutorchProgramManager:
    if not hasattr(views, "is_copy_to_view_safe"):
        return manager.to_executorch(config)
    last = rebound(_program.pre_memory_planning_passes, ReplaceViewCopyWithViewPass=_ViewPass)
    passes = rebound(_program.edge_to_executorch_passes, pre_memory_planning_passes=last)
    stock = undecorated(EdgeProgramManager.to_executorch)
    return rebound(stock, edge_to_executorch_passes=passes)(manager, config)


class _ViewPass(views.ReplaceViewCopyWithViewPass):
    def call(self, graph: GraphModule) -> PassResult:
        modules = (each for each in graph.modules() if isinstance(each, GraphModule))
        nodes = [node for module in modules for node in module.graph.nodes]
        written = {each for node in nodes for each in views._mutated_inputs(node)}

        def is_safe(copy: Node) -> Any:
            stays_unwritten = not _storages({copy, copy.all_input_nodes[0]}) & _storages(written)
            return stays_unwritten or views.is_copy_to_view_safe(copy)

        # The pass looks for aliases only of a spec that it finds here.
        specs = {node: node.meta.pop("spec") for node in filter(views._is_view_copy, nodes)}
        stock = views.ReplaceViewCopyWithViewPass.call
        result: PassResult = rebound(stock, is_copy_to_view_safe=is_safe)(self, graph)
        new = {id(spec): node.meta.setdefault("spec", spec) for node, spec in specs.items()}
        for node in nodes:
            if "spec" in node.meta:
                spec = node.meta["spec"]
                node.meta["spec"] = _pytree.tree_map(lambda each: new.get(id(each), each), spec)
        return result


def _storages(nodes: set[Node]) -> set[Node]:
    return {views._alias_root(node, frozenset({views._VIEW_OP}), {}) for node in nodes}
