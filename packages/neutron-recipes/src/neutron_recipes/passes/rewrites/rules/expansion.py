"""`x * gate.expand_as(x)` is `x * gate`: Neutron broadcasts, and has no `expand`."""

from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.graph.operators import calls
from neutron_recipes.passes.rewrites.scope import Scope, source_of

EMITS = ("aten.add.Tensor", "aten.sub.Tensor", "aten.mul.Tensor")


def applies(node: Node, scope: Scope) -> bool:
    return calls(node, "expand", "expand_as") and all(
        _broadcasts(each, node) for each in node.users
    )


def rewrite(node: Node, scope: Scope) -> Node:
    return source_of(node)


def _broadcasts(user: Node, expanded: Node) -> bool:
    others = [each for each in user.all_input_nodes if each is not expanded]
    return calls(user, "add", "sub", "mul") and any(
        shape_of(each) == shape_of(user) for each in others
    )
