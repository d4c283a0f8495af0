"""The quantizer knows few operators in their in-place form, such as `x += y`."""

from torch.fx import Node

from neutron_recipes.graph.aliases import out_of_place
from neutron_recipes.graph.operators import calls
from neutron_recipes.passes.rewrites.scope import Scope, call

EMITS = ()


def applies(node: Node, scope: Scope) -> bool:
    if not calls(node, "add", "sub", "mul", "sigmoid", "clamp", "abs", "neg", "exp", "dropout"):
        return False
    has_options = bool(node.kwargs)
    return not (has_options or scope.has_pattern(node.target)) and scope.has_pattern(
        out_of_place(node)
    )


def rewrite(node: Node, scope: Scope) -> Node:
    return call(node, out_of_place(node), *node.args)
