"""The options that win accuracy back, at the points of quantization where each one acts."""

import contextlib
from collections.abc import Iterator

from torch.fx import GraphModule

from neutron_recipes.data.samples import Sample
from neutron_recipes.errors import ConfigError
from neutron_recipes.options.config import NeutronRecipeConfig
from neutron_recipes.quantization import bias_correction, equalization, keep_float, observers
from neutron_recipes.quantization.feeding import Feed
from neutron_recipes.quantization.record import Record


class Remedies:
    """With the default options, none of these changes the graph."""

    def __init__(
        self, config: NeutronRecipeConfig, method: str, record: Record, *, is_qat: bool
    ) -> None:
        if is_qat and (unfit := [each for each in config.remedies if each != "keep_float"]):
            raise ConfigError(
                f"{unfit[0]} is for post-training quantization: QAT finds its own ranges and "
                "weights. Leave it out, or use a PTQ recipe."
            )
        self._config = config
        self._method = method
        self._is_qat = is_qat
        self._record = record

    def on_captured(self, graph: GraphModule, feed: Feed) -> None:
        if entries := self._config.value_for("keep_float", self._method):
            self._record.kept_float = keep_float.origins(graph, entries, self._method)
        if self._config.equalize:
            self._record.factors = equalization.equalize(graph, lambda: feed.preview(lambda: None))

    def before_annotation(self, graph: GraphModule) -> None:
        if self._config.correct_bias:
            bias_correction.add_missing_biases(graph)

    def on_annotated(self, graph: GraphModule) -> None:
        if self._record.kept_float:
            keep_float.unannotate(graph, self._record.kept_float, self._is_qat)
        observers.choose(graph, self._config.observer)

    @contextlib.contextmanager
    def calibrating(self, prepared: GraphModule) -> Iterator[None]:
        with contextlib.ExitStack() as watchers:
            watchers.enter_context(self._record.noting_samples(prepared))
            if self._config.correct_bias:
                watchers.enter_context(bias_correction.correcting(prepared))
            yield
        observers.narrow(prepared)

    def unclipped(self, samples: list[Sample]) -> list[Sample]:
        """Without the farthest one, if clipping such samples is what was asked for."""
        if self._config.observer != "percentile" or len(samples) < 2:
            return samples
        return sorted(samples, key=lambda sample: max(float(t.double().norm()) for t in sample))[
            :-1
        ]
