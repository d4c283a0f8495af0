"""One method, captured once, and quantized in many ways by the export's own steps."""

import dataclasses
import logging
from dataclasses import dataclass

import torch
from torch.fx import GraphModule

from neutron_recipes.graph.editing import clone_graph
from neutron_recipes.guard.held_log import log_held_back
from neutron_recipes.pipeline.path import quantize
from neutron_recipes.pipeline.plan import Plan
from neutron_recipes.quantization.feeding import Feed
from neutron_recipes.search.search import Quantized


@dataclass(frozen=True)
class Details:
    """A trial's own plan, and what it would have logged."""

    plan: Plan
    log: list[logging.LogRecord]


class Subject:
    def __init__(self, plan: Plan, method: str, captured: GraphModule) -> None:
        self.plan, self.method = plan, method
        self.captured = clone_graph(captured)

    def replanned(self, **changes: object) -> Plan:
        """With findings and a record of its own. `changes` are of the config."""
        config = dataclasses.replace(self.plan.config, **changes)  # type: ignore[arg-type]
        return dataclasses.replace(self.plan, config=config)

    def quantize(self, plan: Plan, feed: Feed, spared: frozenset[str] = frozenset()) -> Quantized:
        with log_held_back() as log, torch.random.fork_rng(devices=[]):
            steps = quantize(plan, self.method, clone_graph(self.captured), feed, spared)
        return Quantized(steps.converted, steps.calibrated, Details(plan, log))
