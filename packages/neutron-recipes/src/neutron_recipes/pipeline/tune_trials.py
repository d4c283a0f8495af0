"""Quantizes one capture in many ways, by the export's own steps, and measures each."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from neutron_recipes.accuracy.own_metric import Metric
from neutron_recipes.accuracy.tally import Tally
from neutron_recipes.accuracy.target import Target
from neutron_recipes.data import LabelledSample
from neutron_recipes.graph.aliases import viewed, writes
from neutron_recipes.graph.editing import clone_graph
from neutron_recipes.graph.metrics import SQNR_LIMIT_DB, ErrorMeter
from neutron_recipes.graph.provenance import traced_name
from neutron_recipes.inputs.spec import get_example_input
from neutron_recipes.pipeline.path import capture, quantize
from neutron_recipes.pipeline.plan import Plan
from neutron_recipes.pipeline.tune_running import Outputs, outputs_of, streamline
from neutron_recipes.pipeline.tuning import Trial
from neutron_recipes.quantization.feeding import Feed
from neutron_recipes.quantization.layer_names import fused_with
from neutron_recipes.quantization.record import Record
from neutron_recipes.quantization.weighted import multiplications


@dataclass(frozen=True)
class Quantized:
    """`prepared` and `calibrated` are the same graph at earlier steps, and share its observers."""

    options: dict[str, Any]
    graph: GraphModule
    prepared: GraphModule
    calibrated: GraphModule
    record: Record
    npu_share: float
    seconds: float


class Subject:
    """One method of the float model, captured once."""

    def __init__(self, plan: Plan, names: Sequence[str]) -> None:
        ((self.method, self._model),) = plan.models.items()
        self.config = plan.config
        self.specs = plan.config.input_spec_for(self.method)
        self._plan, self._names = plan, names
        with quietly():
            self.captured = capture(plan, self.method, self._model, self._feed(plan).example)

    def quantized(self, options: dict[str, Any]) -> Quantized:
        start = time.monotonic()
        earlier: list[GraphModule] = []
        hooks: dict[str, Any] = {
            name: [*getattr(self.config, name), lambda graph: earlier.append(clone_graph(graph))]
            for name in ("post_prepare_passes", "post_calibration_passes")
        }
        config = dataclasses.replace(self.config, **hooks, **options)
        plan = dataclasses.replace(self._plan, config=config)
        with quietly():
            graph = quantize(plan, self.method, self._model, self._feed(plan), self.captured)
        streamline(graph)
        record = plan.records[self.method]
        share, seconds = self._int8_share(record.kept_float), time.monotonic() - start
        prepared, calibrated = earlier
        return Quantized(config.remedies, graph, prepared, calibrated, record, share, seconds)

    def _int8_share(self, kept_float: set[str]) -> float:
        work = {node: _work(node) for node in self.captured.graph.nodes}
        kept = sum(count for node, count in work.items() if traced_name(node) in kept_float)
        return 100 * (1 - kept / max(sum(work.values()), 1))

    def _feed(self, plan: Plan) -> Feed:
        examples, findings = [get_example_input(self.specs)], plan.findings[self.method]
        return Feed(plan.config, self.method, self._names, examples, findings, None)


class Judge:
    """Measures graphs against the float model, on the samples of the search."""

    def __init__(
        self,
        subject: Subject,
        samples: Sequence[LabelledSample],
        target: Target,
        metric: Metric | None,
    ) -> None:
        self.samples = samples
        self.row_count = sum(each.row_count for each in samples)
        self.target = target
        self.expected = outputs_of(subject.captured, samples)
        self._specs, self._metric = subject.specs, metric

    def trial(self, quantized: Quantized, label_problem: str | None = None) -> Trial:
        start = time.monotonic()
        actual, tally = outputs_of(quantized.graph, self.samples), Tally(self._specs, self._metric)
        for each in zip(self.samples, self.expected, actual, strict=True):
            tally.add(*each)
        figures = (tally.accuracy(with_interval=False), tally.agreement, self.sqnr_db(actual))
        seconds = quantized.seconds + time.monotonic() - start
        trial = Trial(quantized.options, *figures, quantized.npu_share, False, seconds)
        self.target.check_measurable(trial, tally.unmeasured(label_problem) or "")
        return dataclasses.replace(trial, met=not self.target.shortfall(trial))

    def sqnr_db(self, actual: Outputs) -> float:
        """Of the worst output. `actual` may be for the first samples only."""
        meters = [ErrorMeter() for _ in actual[0]]
        columns = (zip(*each, strict=True) for each in (self.expected[: len(actual)], actual))
        for meter, wanted, got in zip(meters, *columns, strict=True):
            meter.add(*(torch.stack(each).flatten() for each in (wanted, got)))
        return min((meter.sqnr_db for meter in meters), default=SQNR_LIMIT_DB)


def _work(node: Node) -> int:
    """Multiplications, or else the size of the result. Views and fused operators have none."""
    value = node.meta.get("val")
    if node.op != "call_function" or not isinstance(value, torch.Tensor):
        return 0
    is_free = fused_with(node)[0] is not node or (viewed(node) and not writes(node))
    return 0 if is_free else multiplications(node) or value.numel()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """A trial's warnings are not about the result. The final export gives its own."""
    logger = logging.getLogger("neutron_recipes")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
