"""The quantizer does not know `contiguous` or `clone`, so each side of one gets its own range."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import FixedQParamsObserver

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.operators import calls
from neutron_recipes.scales.annotations import observer_of

FAULT = Fault(
    "copied_range",
    harm="this copy would change the scale, which fails in the converter.",
    repair="Both sides have one range.",
    has_old_bytes=False,
    in_annotations=True,
)

_COPYING = ("contiguous", "clone", "view_as", "reshape_as", "unflatten")
# It knows these, but only after an operator that it knows.
_FOLLOWING = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "slice", "pad", "dropout")


def repair(prepared: GraphModule, findings: Findings) -> None:
    sides = [
        (copy, copy.all_input_nodes[0], after)
        for copy in prepared.graph.nodes
        if calls(copy, *_COPYING) and copy.all_input_nodes[0].op == "call_module"
        for after in _next_observers(copy)
    ]
    unequal = [copy for copy, before, after in sides if _can_be_joined(before, after)]
    if findings.to_repair(FAULT, unequal):
        for _, before, after in sides:
            if _can_be_joined(before, after):
                is_fixed = isinstance(observer_of(before), FixedQParamsObserver)
                keeps_first = is_fixed or _parameters(before)[0] >= _parameters(after)[0]
                _take_over(prepared, *((before, after) if keeps_first else (after, before)))


def _next_observers(node: Node) -> list[Node]:
    further = (user for user in node.users if calls(user, *_COPYING, *_FOLLOWING))
    own = [user for user in node.users if user.op == "call_module"]
    return own + [each for user in further for each in _next_observers(user)]


def _can_be_joined(before: Node, after: Node) -> bool:
    """Whether they differ, and the second is free to change."""
    observer = observer_of(after)
    is_free = observer.qscheme == torch.per_tensor_affine and hasattr(observer, "eps")
    return is_free and _parameters(before) != _parameters(after)


def _parameters(node: Node) -> tuple[float, ...]:
    return tuple(map(float, observer_of(node).calculate_qparams()))


def _take_over(prepared: GraphModule, kept: Node, dropped: Node) -> None:
    new: Any
    new, old = (prepared.get_submodule(str(each.target)) for each in (kept, dropped))
    for node in prepared.graph.find_nodes(op="call_module"):
        module = prepared.get_submodule(node.target)
        if module is old:
            setattr(prepared, node.target, new)
        # A bias derives its scale from these.
        sources: Any = getattr(module, "obs_or_fqs", [])
        sources[:] = [new if each is old else each for each in sources]
