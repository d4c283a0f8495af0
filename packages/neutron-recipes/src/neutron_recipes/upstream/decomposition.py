"""An `ExportedProgram` that skips the decompositions that would change nothing.

ExecuTorch retraces a program to make it functional, again to decompose all but the operators that a
partitioner may want, and a third time for those that it turns out not to want. It takes no option
for this, so the program that it is given answers for itself.
"""

from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind


def decomposing_sparingly(program: ExportedProgram, *, in_one_step: bool) -> ExportedProgram:
    """With `in_one_step`, it becomes functional only as it is decomposed."""
    return _SparingProgram.of(program, in_one_step=in_one_step, is_settled=False)


class _SparingProgram(ExportedProgram):
    _in_one_step = False
    # Whether tracing it again would give the same graph.
    _is_settled = False

    @classmethod
    def of(cls, program: ExportedProgram, in_one_step: bool, is_settled: bool) -> ExportedProgram:
        forged = object.__new__(cls)
        vars(forged).update(vars(program), _in_one_step=in_one_step, _is_settled=is_settled)
        return forged

    def run_decompositions(self, decomp_table: Any = None, **options: Any) -> ExportedProgram:
        # torch's own table derives from `dict`, and equals an empty one.
        only_functional = type(decomp_table) is dict and not decomp_table
        if only_functional and self._in_one_step:
            return self
        if self._is_settled and decomp_table is not None:
            targets = {node.target for node in self.graph.nodes if node.op == "call_function"}
            if not any(target in decomp_table for target in targets):
                return self
        result = super().run_decompositions(decomp_table, **options)
        is_settled = not (only_functional or self._in_one_step) and _is_fixed_point(result, self)
        return self.of(result, in_one_step=False, is_settled=is_settled)


def _is_fixed_point(program: ExportedProgram, before: ExportedProgram) -> bool:
    """Each trace lifts constants, and turns writes into outputs, in a way of its own."""
    signature = program.graph_signature
    return (
        signature.input_specs == before.graph_signature.input_specs
        and all(spec.kind == OutputKind.USER_OUTPUT for spec in signature.output_specs)
        and not any(program.graph_module.children())
    )
