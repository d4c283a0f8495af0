"""Checks that a lowered method computes what its quantized graph does."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from executorch.exir import EdgeProgramManager

from neutron_recipes.data.samples import Sample
from neutron_recipes.errors import ModelError
from neutron_recipes.guard.verdict import FAIR_DB, RUINED_DB, Verdict
from neutron_recipes.programs.feeding import as_fed, as_read
from neutron_recipes.programs.method import Method
from neutron_recipes.programs.simulate import graph_runner
from neutron_recipes.search.running import RUN_ERRORS, Outputs, stacked

# Integer kernels round otherwise than the quantized graph, which a deep network amplifies.
_ROUNDING_DB = 6.0


@dataclass(frozen=True)
class Reference:
    """A few samples, and the outputs of the float model and of the quantized graph for them."""

    samples: Sequence[Sample]
    expected: Outputs
    quantized: Outputs

    def disagreement(self, manager: EdgeProgramManager, method: str) -> str | None:
        """What is wrong with the lowered method, if anything is."""
        lowered = Method(manager, method)
        inputs, outputs = lowered.inputs, lowered.outputs
        try:
            # Not on ExecuTorch's runtime, where a kernel's failed check would end the process.
            run = graph_runner(lowered.program)
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                results = [
                    [each.clone() for each in as_read(run(*as_fed(sample, inputs)), outputs)]
                    for sample in self.samples
                ]
        except (ModelError, *RUN_ERRORS) as error:
            ran_before = not any(each.isnan().any() for each in self.quantized)
            return f"the program does not run: {error}" if ran_before else None
        actual = list(map(stacked, zip(*results, strict=True)))
        before, after = (Verdict(self.expected, each) for each in (self.quantized, actual))
        for measure, figure in after.figures.items():
            bar = FAIR_DB if measure.is_proof else RUINED_DB
            is_telling = measure.is_proof or before[measure] >= FAIR_DB
            if is_telling and figure < min(before[measure] - _ROUNDING_DB, bar):
                return (
                    f"the lowered program has {after.describe(measure)}, where the quantized "
                    f"graph has {before.describe(measure)}."
                )
        return None
