"""The partitions that torch's `CapabilityBasedPartitioner` proposes, found with bit sets.

For each node, torch tries to merge every partition, and each try walks all that is downstream. That
is cubic in a graph that often leaves the NPU. Here a try is a few operations on integers. The
order of the tries is torch's, because it decides the partitions and their numbers.
"""

import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass

from torch.fx import GraphModule, Node
from torch.fx.passes.infra.partitioner import Partition
from torch.fx.passes.operator_support import OperatorSupportBase


class MergingPartitioner:
    def __init__(
        self,
        graph: GraphModule,
        support: OperatorSupportBase,
        *,
        allows_single_node_partition: bool,
    ) -> None:
        if not allows_single_node_partition:
            raise NotImplementedError("Neutron's partitioner allows partitions of one node.")
        self._graph, self._support = graph, support

    def propose_partitions(self) -> list[Partition]:
        modules, nodes = dict(self._graph.named_modules()), list(self._graph.graph.nodes)
        groups = _Groups()
        for node in reversed(nodes):
            groups.visit(node, self._support.is_node_supported(modules, node))

        number_of = {node: each.number for each in groups.by_age for node in each.nodes}
        # The results of an operator that has several stay with it.
        for node in nodes:
            if all(user.target is operator.getitem for user in node.users):
                for user in node.users:
                    number_of.pop(user, None)
                    if node in number_of:
                        number_of[user] = number_of[node]
        members: dict[int, list[Node]] = {}
        for node in filter(number_of.__contains__, nodes):
            members.setdefault(number_of[node], []).append(node)
        return [Partition(number, members[number]) for number in sorted(members)]


@dataclass(eq=False)
class _Group:
    """A partition in the making.

    Attributes:
        bits: Its nodes, with one bit for each node of the graph.
        users: The nodes outside it that use its results.
        downstream: The bits of those users, and of all that depends on them.
        feeds: A bit for the number of each group that is known to depend on it.
    """

    number: int
    nodes: list[Node]
    bits: int
    users: set[Node]
    downstream: int
    feeds: int


class _Groups:
    """Takes a graph's nodes from the last to the first."""

    def __init__(self) -> None:
        self.by_age: list[_Group] = []
        self._numbers = itertools.count()
        self._bit: dict[Node, int] = {}
        self._reach: dict[Node, int] = {}
        self._is_settled = True

    def visit(self, node: Node, is_supported: bool) -> None:
        bit = self._bit[node] = 1 << len(self._bit)
        downstream = self._downstream(node.users)
        self._reach[node] = bit | downstream
        if is_supported:
            feeds = self._fed(downstream)
            new = _Group(next(self._numbers), [node], bit, set(node.users), downstream, feeds)
            self._merge_into(new, self.by_age)
        elif not self._is_settled:
            self._merge_into(self.by_age[0], self.by_age[1:], is_listed=True)

    def _merge_into(self, first: _Group, others: list[_Group], is_listed: bool = False) -> None:
        """`first` takes in each of `others` that it can, and the place of the oldest of them."""
        if not is_listed:
            self.by_age = [*others, first]
        has_merged = False
        for other in others:
            # Most tries end here, with a path that leaves `first` and comes to `other`.
            if first.downstream & other.bits and not self._is_read_by(first, other):
                continue
            if merged := self._merged(first, other):
                older, younger = sorted(map(self.by_age.index, (first, other)))
                self.by_age[older], first, has_merged = merged, merged, True
                del self.by_age[younger]
        # Until something changes, the oldest group would make the same tries again.
        self._is_settled = is_listed and not has_merged

    def _is_read_by(self, group: _Group, other: _Group) -> bool:
        return any(self._bit[user] & other.bits for user in group.users)

    def _merged(self, first: _Group, second: _Group) -> _Group | None:
        """None if the two as one would depend on themselves."""
        bits, numbers = first.bits | second.bits, 1 << first.number | 1 << second.number
        users = {user for user in first.users | second.users if not self._bit[user] & bits}
        downstream = self._downstream(users)
        if downstream & bits or (feeds := self._fed(downstream)) & numbers:
            return None
        larger, smaller = (
            (second, first) if len(first.nodes) < len(second.nodes) else (first, second)
        )
        larger.nodes.extend(smaller.nodes)
        feeds = (feeds | first.feeds | second.feeds) & ~numbers
        return _Group(larger.number, larger.nodes, bits, users, downstream, feeds)

    def _downstream(self, users: Iterable[Node]) -> int:
        bits = 0
        for user in users:
            bits |= self._reach[user]
        return bits

    def _fed(self, downstream: int) -> int:
        numbers = 0
        for group in self.by_age:
            if group.bits & downstream:
                numbers |= 1 << group.number | group.feeds
        return numbers
