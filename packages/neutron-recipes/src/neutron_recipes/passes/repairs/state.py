"""A buffer that the model changes is taken for a constant, and its first value is not stored."""

from typing import NoReturn

from torch.fx import Node

from neutron_recipes.findings import Fault
from neutron_recipes.graph.aliases import dependents, state_of
from neutron_recipes.graph.editing import replace, store, stored_value
from neutron_recipes.graph.operators import calls, is_quantize
from neutron_recipes.passes import phases
from neutron_recipes.passes.kinds import Repair, Step, each_place

STATE = Fault(
    "state",
    harm="the program does not store this buffer, so it starts from whatever its memory holds.",
    repair="It starts from the value that the model had.",
)
FROZEN_STATE = Fault(
    "frozen_state",
    harm="the program holds one value of this buffer as a constant, and never reads a later one.",
    repair="It reads the buffer.",
)


def _lend_copies(phase: phases.Preparing) -> None:
    """For calibration and training to change."""
    for node in state_of(phase.graph):
        value = stored_value(node)
        assert value is not None
        phase.first_state[node.target] = value.clone()
        store(node, value.clone())


def _restore(phase: phases.Calibrated) -> None:
    for node in phase.graph.graph.find_nodes(op="get_attr"):
        if node.target in phase.first_state and phase.findings.allow(STATE):
            store(node, phase.first_state[node.target])


def _unstored(phase: phases.Lowered) -> list[Node]:
    signature = phase.program.graph_signature
    changing = set(signature.buffers_to_mutate.values())
    return [
        node
        for node in phase.program.graph.find_nodes(op="placeholder")
        if signature.inputs_to_buffers.get(node.name) in changing
        and not node.meta.get("et_init_buffer")
    ]


def _mark_as_stored(buffer: Node) -> None:
    # As ExecuTorch's `InitializedMutableBufferPass` does.
    buffer.meta["et_init_buffer"] = True


def _buffer_name(buffer: Node, phase: phases.Lowered) -> str:
    return repr(phase.program.graph_signature.inputs_to_buffers[buffer.name])


def _exposed(phase: phases.Transforming) -> list[Node]:
    """To the passes that ExecuTorch's quantizer runs, which compute whatever they can."""
    return [buffer for buffer in state_of(phase.graph) if any(map(_is_precomputed, buffer.users))]


def _is_precomputed(user: Node) -> bool:
    sources = user.all_input_nodes
    if all(each.op == "get_attr" for each in sources):
        return True
    # As a bias, or as the factor that replaces a divisor.
    is_bias = calls(user, "add") and calls(sources[0], "linear")
    return calls(user, "div") or (is_bias and sources[-1].meta["val"].dim() == 1)


def _hide(buffers: list[Node], phase: phases.Transforming) -> None:
    for buffer in buffers:
        with buffer.graph.inserting_after(buffer):
            cover = buffer.graph.call_function(_unknown, (buffer,))
        cover.meta = dict(buffer.meta)
        buffer.replace_all_uses_with(cover, delete_user_cb=lambda user: user.target is not _unknown)
        phase.undo.callback(replace, cover, buffer)


def _unknown(buffer: object) -> NoReturn:
    raise RuntimeError("The value of this buffer is known only when the program runs.")


def _foldable_reads(phase: phases.Folding) -> dict[Node, set[Node]]:
    """For each buffer, the nodes that look constant and are not."""
    of_inputs = dependents(phase.graph.graph.find_nodes(op="placeholder"))
    return {
        buffer: reads
        for buffer in state_of(phase.graph)
        if (reads := set(filter(is_quantize, dependents([buffer]) - of_inputs)))
    }


def _spare(reads: dict[Node, set[Node]], phase: phases.Folding) -> None:
    phase.spared.update(*reads.values())


PASSES = (
    Step(STATE.kind, phases.Preparing, _lend_copies),
    Step(STATE.kind, phases.Calibrated, _restore),
    Repair(STATE, phases.Lowered, _unstored, each_place(_mark_as_stored), label=_buffer_name),
    Repair(FROZEN_STATE, phases.Transforming, _exposed, _hide),
    Repair(FROZEN_STATE, phases.Folding, _foldable_reads, _spare),
)
