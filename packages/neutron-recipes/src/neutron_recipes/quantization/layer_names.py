"""Finds the layers of a captured graph by the names that reports and warnings give them."""

import difflib
import fnmatch
import re
from collections.abc import Iterable, Iterator

from torch.fx import GraphModule, Node

from neutron_recipes.errors import ConfigError
from neutron_recipes.graph import provenance
from neutron_recipes.graph.operators import calls, operator_name, short_name

# The NPU runs these as one with the layer before them.
_FUSING = ("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "linear", "addmm", "mm")
_FUSED = ("relu", "hardtanh", "relu6", "sigmoid", "tanh")
_LISTED = 8


class LayerNames:
    def __init__(self, captured: GraphModule) -> None:
        self._nodes: dict[str, dict[Node, None]] = {}
        for index, node in enumerate(captured.graph.find_nodes(op="placeholder")):
            self._add([f"input{index}", provenance.layer_name(node)], node.users)
        for node in captured.graph.nodes:
            if node.op == "call_function":
                self._add(_names(node), [node])
            elif node.op == "get_attr":
                self._add([provenance.layer_name(node)], node.users)
        calls_ = (node for node in captured.graph.nodes if node.op == "call_function")
        self._paths = list(dict.fromkeys(path for node in calls_ for path in _paths(node)))

    def select(self, entry: str, method: str) -> set[Node]:
        """The calls that `entry` names, with those that are fused with them."""
        # "conv (conv2d + relu)" is named after its first operator.
        name = re.sub(r" \+ [\w +]+", "", entry.strip())
        names = [name] if name in self._nodes else self._matching(name.strip("'"))
        if not names:
            raise ConfigError(
                f"keep_float: method {method!r} has no layer {entry!r}. {self._advice(name)}"
            )
        return {each for name in names for node in self._nodes[name] for each in fused_with(node)}

    def name_of(self, node: Node) -> str:
        """The shortest name that takes no other layer along, as far as there is one."""
        layer = fused_with(node)
        path = provenance.module_path(layer[0])
        is_alone = path and self._nodes[path].keys() <= set(layer)
        return path if is_alone else _with_operator(layer[0])

    def _add(self, names: Iterable[str], nodes: Iterable[Node]) -> None:
        for name in names:
            self._nodes.setdefault(name, {}).update(dict.fromkeys(nodes))

    def _matching(self, pattern: str) -> list[str]:
        return [path for path in self._paths if fnmatch.fnmatchcase(path, pattern)]

    def _advice(self, name: str) -> str:
        if close := difflib.get_close_matches(name.lower(), self._nodes, n=1):
            return f"Did you mean {close[0]!r}?"
        known = self._paths or list(self._nodes)
        return f"It calls {', '.join(known[:_LISTED])}{' and more' if known[_LISTED:] else ''}."


def fused_with(node: Node) -> list[Node]:
    """The layer that `node` is part of, in order, such as a convolution, BatchNorm and ReLU."""
    while node.all_input_nodes and _follower(node.all_input_nodes[0]) is node:
        node = node.all_input_nodes[0]
    layer = [node]
    while (follower := _follower(layer[-1])) is not None:
        layer.append(follower)
    return layer


def _follower(node: Node) -> Node | None:
    if len(node.users) != 1:
        return None
    (user,) = node.users
    if calls(node, *_FUSING):
        return user if calls(user, "batch_norm", *_FUSED) else None
    is_folded = calls(node, "batch_norm") and _follower(node.all_input_nodes[0]) is node
    return user if is_folded and calls(user, *_FUSED) else None


def _names(node: Node) -> Iterator[str]:
    yield from _paths(node)
    yield _with_operator(node)
    yield provenance.layer_name(node)


def _paths(node: Node) -> list[str]:
    """Of the module that makes the call, and of all that contain it, called or not."""
    called = [str(path) for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    parts = provenance.module_path(node).split(".")
    holders = (".".join(parts[:count]) for count in range(1, len(parts)))
    return [path for path in (*holders, *called) if path]


def _with_operator(node: Node) -> str:
    operator = short_name(provenance.captured_operator(node) or operator_name(node))
    path = provenance.module_path(node)
    return f"{path} ({operator})" if path else operator
