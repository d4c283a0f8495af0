"""A buffer that the model changes is taken for a constant, before and after calibration."""

import contextlib
from collections.abc import Iterator
from typing import NoReturn

from torch.fx import GraphModule, Node

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.aliases import dependents, state_of
from neutron_recipes.graph.editing import replace
from neutron_recipes.graph.operators import calls, is_quantize

FAULT = Fault(
    "frozen_state",
    harm="the program holds one value of this buffer as a constant, and never reads a later one.",
    repair="It reads the buffer.",
)


@contextlib.contextmanager
def hidden(captured: GraphModule, findings: Findings) -> Iterator[None]:
    """From the passes that ExecuTorch's quantizer runs, which compute whatever they can."""
    exposed = [buffer for buffer in state_of(captured) if any(map(_is_precomputed, buffer.users))]
    covers = []
    for buffer in findings.to_repair(FAULT, exposed):
        with captured.graph.inserting_after(buffer):
            cover = captured.graph.call_function(_unknown, (buffer,))
        cover.meta = dict(buffer.meta)
        buffer.replace_all_uses_with(cover, delete_user_cb=lambda user: user.target is not _unknown)
        covers.append(cover)
    yield
    for cover in covers:
        replace(cover, cover.all_input_nodes[0])


def unfoldable(converted: GraphModule, findings: Findings) -> set[Node]:
    """The nodes that look constant and are not."""
    of_inputs = dependents(converted.graph.find_nodes(op="placeholder"))
    reads = {
        buffer: found
        for buffer in state_of(converted)
        if (found := set(filter(is_quantize, dependents([buffer]) - of_inputs)))
    }
    return {node for buffer in findings.to_repair(FAULT, reads) for node in reads[buffer]}


def _is_precomputed(user: Node) -> bool:
    sources = user.all_input_nodes
    if all(each.op == "get_attr" for each in sources):
        return True
    # As a bias, or as the factor that replaces a divisor.
    is_bias = calls(user, "add") and calls(sources[0], "linear")
    return calls(user, "div") or (is_bias and sources[-1].meta["val"].dim() == 1)


def _unknown(buffer: object) -> NoReturn:
    raise RuntimeError("The value of this buffer is known only when the program runs.")
