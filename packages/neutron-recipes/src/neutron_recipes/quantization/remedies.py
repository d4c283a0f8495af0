"""The options that win accuracy back, at the points of quantization where each one acts."""

import contextlib
from collections.abc import Iterator

from torch.fx import GraphModule

from neutron_recipes.errors import ConfigError
from neutron_recipes.options.config import NeutronRecipeConfig
from neutron_recipes.quantization import (
    bias_correction,
    equalization,
    keep_float,
    observers,
    parting,
)
from neutron_recipes.quantization.feeding import Feed
from neutron_recipes.quantization.record import Record


class Remedies:
    """With the default options, none of these changes the graph."""

    def __init__(
        self,
        config: NeutronRecipeConfig,
        method: str,
        record: Record,
        spared: frozenset[str],
        *,
        is_qat: bool,
    ) -> None:
        """`spared` holds the keys of the inputs and operands that the guard has chosen."""
        if is_qat and (unfit := [each for each in config.remedies if each != "keep_float"]):
            raise ConfigError(
                f"{unfit[0]} is for post-training quantization: QAT finds its own ranges and "
                "weights. Leave it out, or use a PTQ recipe."
            )
        self._config = config
        self._method = method
        self._is_qat = is_qat
        self._record = record
        self._spared = spared

    def on_captured(self, graph: GraphModule, feed: Feed) -> None:
        if entries := self._config.value_for("keep_float", self._method):
            self._record.kept_float |= keep_float.origins(graph, entries, self._method)
        if self._config.equalize:
            self._record.factors = equalization.equalize(graph, lambda: feed.preview(lambda: None))

    def before_annotation(self, graph: GraphModule) -> None:
        if self._config.correct_bias:
            bias_correction.add_missing_biases(graph)

    def on_annotated(self, graph: GraphModule) -> None:
        if self._spared:
            parting.part_operands(graph, self._spared, self._is_qat)
        if kept := self._record.kept_float | self._spared:
            keep_float.unannotate(graph, kept, self._is_qat)
        observers.choose(graph, self._config.observer)

    @contextlib.contextmanager
    def calibrating(self, prepared: GraphModule) -> Iterator[None]:
        with contextlib.ExitStack() as watchers:
            watchers.enter_context(self._record.noting_samples(prepared))
            if self._config.correct_bias:
                watchers.enter_context(bias_correction.correcting(prepared))
            yield
        observers.narrow(prepared)
