"""The meaning of `operators_not_to_delegate`."""

import difflib
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from executorch.backends.nxp.neutron_partitioner import supported_ops
from torch.fx import Node

from neutron_recipes.errors import ConfigError, ConfigTypeError
from neutron_recipes.graph.operators import operator_name, overload_name
from neutron_recipes.graph.preserved_ops import PRESERVED_OPS
from neutron_recipes.graph.provenance import ancestors

logger = logging.getLogger(__name__)

_OPERATOR_NAME = re.compile(r"(?:torch\.ops\.)?([a-z]\w*?)(?:::|\.)(\w+)(?:\.(\w+))?")

# The backend rewrites these before it partitions, and keeps no trace of them.
_REWRITTEN = {
    "aten.conv1d": "aten::convolution",
    "aten.conv_transpose1d": "aten::convolution",
    "aten.div": "aten::mul",
    "aten.split": "aten::slice_copy",
}


@dataclass(frozen=True)
class Exclusion:
    """One entry of the option, in one of two senses.

    ExecuTorch matches `fragment` against node names; spellings that work that way keep their
    meaning. Any other entry names an `operator`, and takes the nodes that are it or come from it.
    """

    text: str
    fragment: str | None = None
    operator: str | None = None

    def takes(self, node: Node) -> bool:
        if self.fragment is None:
            return any(map(self.names, _origins(node)))
        # An excluded preserved operator is decomposed, and its parts have other names.
        preserved = {str(operator) for operator in PRESERVED_OPS}.intersection(_origins(node))
        return self.fragment in node.name or any(map(self.names, preserved))

    def names(self, operator: str) -> bool:
        """Whether this entry means `operator`, which is written like `aten.prelu.default`."""
        if self.fragment is not None:
            return self.fragment in _node_name(operator)
        # An in-place call is the same operator to the user.
        packet, _, overload = operator.rpartition(".")
        same = (packet, packet.removesuffix("_"))
        return self.operator in (*same, *(f"{name}.{overload}" for name in same))


def parse_exclusions(entries: object) -> tuple[Exclusion, ...]:
    if entries is None:
        return ()
    if isinstance(entries, str) or _object_name(entries) or not isinstance(entries, Iterable):
        entries = [entries]
    assert isinstance(entries, Iterable)
    return tuple(_parse(text) for entry in entries for text in _texts(entry))


def log_surprises(exclusions: Sequence[Exclusion], nodes: Sequence[Node], method: str) -> None:
    """Say where an entry took nothing, or more than it names."""
    operators = [node for node in nodes if node.op == "call_function"]
    for exclusion in exclusions:
        fragment, named = exclusion.fragment, exclusion.text.replace("::", ".")
        by_name = [node for node in operators if fragment and fragment in node.name]
        taken = {_packet(operator_name(node)) for node in by_name}
        if not any(map(exclusion.takes, operators)):
            logger.warning(
                "operators_not_to_delegate: %r matches no operator of method %r.",
                exclusion.text,
                method,
            )
        elif len(taken) > 1 or (taken - {named} and _exists(named)):
            logger.warning(
                "operators_not_to_delegate: %r is matched as part of a name, so it excludes %s. "
                "For one operator alone, write it in full, as in 'aten.add.Tensor'.",
                exclusion.text,
                ", ".join(sorted(taken)),
            )


def _texts(entry: object) -> list[str]:
    if isinstance(entry, str):
        # ExecuTorch joins the entries with commas and splits them again.
        return [text.strip() for text in entry.split(",") if text.strip()]
    if name := _object_name(entry):
        return [name]
    raise ConfigTypeError(
        "operators_not_to_delegate takes names such as 'aten::convolution', or operators such as "
        f"torch.ops.aten.convolution.default; got {entry!r}."
    )


def _object_name(entry: Any) -> str | None:
    """The dotted name of an ATen or edge operator, or of all overloads of one."""
    if not callable(entry) or isinstance(entry, type):
        return None
    if hasattr(entry, "overloads"):
        entry = getattr(entry, entry.overloads()[0])
        return _packet(overload_name(entry))
    return overload_name(entry) if hasattr(entry, "namespace") else None


def _packet(operator: str) -> str:
    return ".".join(operator.split(".")[:2])


def _node_name(operator: str) -> str:
    return operator.replace(".", "_").lower()


def _origins(node: Node) -> list[str]:
    """The node's operator, and those that it was decomposed from."""
    return [operator_name(node), *(source.target for source in ancestors(node))]


def _exists(operator: str) -> bool:
    found: Any = torch.ops
    for part in operator.split("."):
        found = getattr(found, part, None)
    return _object_name(found) is not None


def _parse(text: str) -> Exclusion:
    delegable = sorted({overload_name(operator) for operator in supported_ops})
    fragment = text.replace("::", "_")
    # A trailing number picks one node among several of the same operator.
    stem = re.sub(r"(?<=\D)_\d*$", "", fragment) or fragment
    names = [f"_{_node_name(operator)}" for operator in delegable]
    if any(f"_{stem}" in name for name in names):
        return Exclusion(text, fragment=fragment)
    for operator in _readings(text, stem):
        if replacement := _REWRITTEN.get(_packet(operator)):
            raise ConfigError(
                f"operators_not_to_delegate: {text!r} is rewritten before partitioning. "
                f"Write {replacement!r} instead."
            )
        if _exists(operator):
            return Exclusion(text, operator=operator)
    # Only now a match inside a word: "linear" is an operator before it is part of "bilinear".
    if any(stem in name for name in names):
        return Exclusion(text, fragment=fragment)
    known = {_packet(operator).replace(".", "::") for operator in delegable}
    by_name = {name.partition("::")[2]: name for name in known}
    typed = re.sub(r"^.*?aten(::|[._])|\..*$", "", text.lower())
    close = difflib.get_close_matches(typed, by_name, n=1, cutoff=0.5)
    hint = (
        f"Did you mean {by_name[close[0]]!r}?" if close else f"Known: {', '.join(sorted(known))}."
    )
    raise ConfigError(f"operators_not_to_delegate: unknown operator {text!r}. {hint}")


def _readings(text: str, stem: str) -> list[str]:
    """The operators that a dotted name, a node name or a bare name could stand for."""
    if match := _OPERATOR_NAME.fullmatch(text):
        return [".".join(filter(None, match.groups()))]
    name = stem.removeprefix("aten_")
    if not name.isidentifier():
        return []
    packet, _, overload = name.rpartition("_")
    with_overload = [f"aten.{packet}.{each}" for each in (overload, overload.title()) if packet]
    return [f"aten.{name}", *with_overload]
