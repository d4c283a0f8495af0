"""Notes on nodes. torch carries `meta["custom"]` through every later trace and decomposition."""

from torch.fx import Node

_REWRITABLE, _RESCALED = "neutron_rewritable", "neutron_rescaled_needlessly"
_MADE = "neutron_made_by_rewrite"


def mark_rewritable(node: Node) -> None:
    _mark(node, _REWRITABLE)


def mark_rescaled_needlessly(node: Node) -> None:
    _mark(node, _RESCALED)


def mark_made(node: Node) -> None:
    node.meta[_MADE] = True


def is_made(node: Node) -> bool:
    return _MADE in node.meta


def is_rewritable(node: Node) -> bool:
    """Whether `npu_rewrites` would have moved this operator to the NPU, had it been on."""
    return _REWRITABLE in node.meta.get("custom", {})


def is_rescaled_needlessly(node: Node) -> bool:
    """Whether `npu_rewrites` would have removed a change of scale before this operator."""
    return _RESCALED in node.meta.get("custom", {})


def _mark(node: Node, key: str) -> None:
    node.meta["custom"] = {**node.meta.get("custom", {}), key: True}
