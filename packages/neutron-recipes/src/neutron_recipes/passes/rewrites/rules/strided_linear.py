"""`linear` of a transposed tensor decomposes into operators that are not quantized."""

import torch
from torch.fx import Node

from neutron_recipes.graph.editing import shape_of
from neutron_recipes.passes.rewrites.scope import Scope, aten, call, source_of

EMITS = ("aten.addmm.default", "aten.mm.default", "aten.view_copy.default")


def applies(node: Node, scope: Scope) -> bool:
    if node.target != aten.linear.default or len(shape_of(node)) < 3:
        return False
    return not source_of(node).meta["val"].is_contiguous()


def rewrite(node: Node, scope: Scope) -> Node:
    copy = call(node, aten.clone.default, source_of(node), memory_format=torch.contiguous_format)
    return call(node, node.target, copy, *node.args[1:], **node.kwargs)
