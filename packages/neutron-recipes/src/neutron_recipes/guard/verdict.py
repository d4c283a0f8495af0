"""The judge's figures for one graph, on a scale where the same thresholds hold for all."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from neutron_recipes.accuracy.judge import LOST_PART_DB, OutputError, compare
from neutron_recipes.graph.metrics import POOR_SQNR_DB, SQNR_LIMIT_DB
from neutron_recipes.search.running import Outputs

# docs/benchmarks.md has the sweep that these were chosen from, with `POOR_SQNR_DB`.
RUINED_DB = 10.0
FAIR_DB = 25.0
GOOD_DB = 30.0
# A variation is never larger than the whole, so less is asked of it.
_VARIATION_ALLOWANCE_DB = 5.0


class Measure(NamedTuple):
    output: int
    kind: Literal["whole", "part", "variation", "decisions"]

    @property
    def is_proof(self) -> bool:
        """The others are poor for a sound model too, if it is untrained or its classes tie."""
        return self.kind in ("whole", "part")


class Verdict:
    def __init__(self, expected: Outputs, actual: Outputs, names: Sequence[str] = ()) -> None:
        # The scores behind a decision are not found in every graph.
        fitting = [
            actual[index] if actual[index:] and actual[index].shape == wanted.shape else wanted
            for index, wanted in enumerate(expected)
        ]
        self._errors = compare(expected, fitting)
        self._names = names
        self.figures: dict[Measure, float] = {}
        for index, error in enumerate(self._errors):
            self.figures |= _figures(index, error)

    def __getitem__(self, measure: Measure) -> float:
        return self.figures.get(measure, SQNR_LIMIT_DB)

    def worst(self, also: Collection[Measure] = ()) -> tuple[Measure, float]:
        """Of the measures that are proof, and of `also`."""
        counted = (each for each in self.figures if each.is_proof or each in also)
        measure = min(counted, key=self.__getitem__, default=Measure(-1, "whole"))
        return measure, self[measure]

    def doubts(self) -> list[Measure]:
        """The poor measures that are no proof."""
        return [each for each in self.figures if not each.is_proof and self[each] < POOR_SQNR_DB]

    def failing(self, also: Collection[Measure] = ()) -> Measure | None:
        """The worst of those that are too poor to pass in silence."""
        poor = (
            each
            for each, figure in self.figures.items()
            if each.is_proof or each in also
            if figure < (LOST_PART_DB if each.kind == "part" else POOR_SQNR_DB)
        )
        return min(poor, key=self.__getitem__, default=None)

    def shortfall(self, also: Collection[Measure] = ()) -> float:
        """In dB, summed over the outputs. Below 0 dB, one ruin is like another."""
        lowest: dict[int, float] = {}
        for measure, figure in self.figures.items():
            if measure.is_proof or measure in also:
                lowest[measure.output] = min(lowest.get(measure.output, GOOD_DB), max(figure, 0))
        return sum(GOOD_DB - each for each in lowest.values())

    def describe(self, measure: Measure) -> str:
        """Such as `3.2 dB in channel 4 of dimension 1 of output 0`."""
        error, name = self._errors[measure.output], self.name(measure)
        if measure.kind == "decisions":
            return f"{error.equal_share:.0%} of the float model's values in {name}"
        if measure.kind == "part" and error.weakest_part:
            return f"{error.weakest_part.sqnr_db:.1f} dB in {error.weakest_part.name} of {name}"
        if measure.kind == "variation" and error.variation_db is not None:
            return f"{error.variation_db:.1f} dB in how {name} varies between samples"
        return f"{error.sqnr_db:.1f} dB in {name}"

    def name(self, measure: Measure) -> str:
        return self._names[measure.output] if self._names else f"output {measure.output}"


def _figures(index: int, error: OutputError) -> dict[Measure, float]:
    if error.equal_share is not None:
        return {Measure(index, "decisions"): error.sqnr_db}
    figures = {Measure(index, "whole"): error.sqnr_db}
    if error.weakest_part:
        figures[Measure(index, "part")] = error.weakest_part.sqnr_db
    if error.variation_db is not None:
        figures[Measure(index, "variation")] = error.variation_db + _VARIATION_ALLOWANCE_DB
    return figures
