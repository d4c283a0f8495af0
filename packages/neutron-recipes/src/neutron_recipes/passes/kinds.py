"""What a pass is: a name, a phase, a way to find and a way to fix."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch.fx import Node

from neutron_recipes.findings import Fault
from neutron_recipes.graph.provenance import layer_name
from neutron_recipes.passes.phases import Phase, Tagged

P = TypeVar("P", bound=Phase)
Found = TypeVar("Found", bound=Collection[Node])


@dataclass(frozen=True)
class Repair(Generic[P, Found]):
    """A pass that reports a fault, and fixes it unless the user's options forbid that.

    Attributes:
        find: The places of the fault, and changes nothing. It looks at the graph, not at a version
            number, so that it goes quiet once ExecuTorch is mended.
        fix: Gets what `find` has returned, which may be a dictionary with more about each place.
        when: Whether to look at all.
        crashes: Whether the old pipeline makes no program here, for a fault that varies in this.
        label: How the message names a place.
        evidence: A sentence with the figures of the first place.
    """

    fault: Fault
    phase: type[P]
    find: Callable[[P], Found]
    fix: Callable[[Found, P], object]
    when: Callable[[P], bool] = lambda _: True
    crashes: Callable[[Found, P], bool] = lambda *_: False
    label: Callable[[Node, P], str] = lambda node, _: layer_name(node)
    evidence: Callable[[Found], str] = lambda _: ""

    @property
    def name(self) -> str:
        return self.fault.kind

    def run(self, phase: P) -> None:
        if not (self.when(phase) and (found := self.find(phase))):
            return
        fault = self.fault
        if not phase.findings.allow(fault) and self.crashes(found, phase):
            fault = dataclasses.replace(fault, has_old_bytes=False)
        if phase.findings.to_repair(
            fault, found, lambda node: self.label(node, phase), self.evidence(found)
        ):
            self.fix(found, phase)
            phase.graph.recompile()


@dataclass(frozen=True)
class Step(Generic[P]):
    """A pass that reports nothing: it serves a repair in another phase, or `npu_rewrites`."""

    name: str
    phase: type[P]
    run: Callable[[P], None]


def where(is_place: Callable[[Node], object]) -> Callable[[Phase], list[Node]]:
    """A `find` that looks at one node at a time."""
    return lambda phase: list(filter(is_place, phase.graph.graph.nodes))


def each_place(fix: Callable[[Node], None]) -> Callable[[Collection[Node], Phase], object]:
    """A `fix` that mends one node at a time."""
    return lambda found, _: list(map(fix, found))


def withdraw(found: Collection[Node], phase: Tagged) -> None:
    """A `fix` that leaves the places on the CPU."""
    phase.withdrawn += found
