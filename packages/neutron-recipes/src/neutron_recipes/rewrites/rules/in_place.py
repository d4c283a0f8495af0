"""The quantizer knows few operators in their in-place form, such as `x += y`."""

from torch.fx import Node

from neutron_recipes.graph.operators import calls, operator_name, short_name
from neutron_recipes.rewrites.scope import Scope, aten, call

EMITS = ()


def applies(node: Node, scope: Scope) -> bool:
    if not calls(node, "add", "sub", "mul", "sigmoid", "clamp", "abs", "neg", "exp", "dropout"):
        return False
    has_options = bool(node.kwargs)
    return not (has_options or scope.has_pattern(node.target)) and scope.has_pattern(_pure(node))


def rewrite(node: Node, scope: Scope) -> Node:
    return call(node, _pure(node), *node.args)


def _pure(node: Node) -> object:
    name = operator_name(node)
    return getattr(getattr(aten, short_name(name)), name.rpartition(".")[2], None)
