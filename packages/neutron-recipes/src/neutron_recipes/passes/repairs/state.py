"""A program does not store the first value of a buffer that it changes."""

from torch.export import ExportedProgram
from torch.fx import GraphModule

from neutron_recipes.findings import Fault, Findings
from neutron_recipes.graph.aliases import state_of
from neutron_recipes.graph.editing import store, stored_value

FAULT = Fault(
    "state",
    harm="the program does not store this buffer, so it starts from whatever its memory holds.",
    repair="It starts from the value that the model had.",
)


class State:
    """Lends the graph copies of its state, for calibration and training to change."""

    def __init__(self, captured: GraphModule) -> None:
        self._handed_over = {}
        for node in state_of(captured):
            value = stored_value(node)
            assert value is not None
            self._handed_over[node.target] = value.clone()
            store(node, value.clone())

    def restore(self, graph: GraphModule, findings: Findings) -> None:
        for node in graph.graph.find_nodes(op="get_attr"):
            if node.target in self._handed_over and findings.allow(FAULT):
                store(node, self._handed_over[node.target])


def repair(program: ExportedProgram, findings: Findings) -> None:
    signature = program.graph_signature
    changing = set(signature.buffers_to_mutate.values())
    unstored = [
        node
        for node in program.graph.find_nodes(op="placeholder")
        if signature.inputs_to_buffers.get(node.name) in changing
        and not node.meta.get("et_init_buffer")
    ]
    for node in findings.to_repair(
        FAULT, unstored, lambda each: repr(signature.inputs_to_buffers[each.name])
    ):
        # As ExecuTorch's `InitializedMutableBufferPass` does.
        node.meta["et_init_buffer"] = True
