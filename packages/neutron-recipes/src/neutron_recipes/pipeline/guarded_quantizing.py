"""Quantizes one method, judges the result against the float model, and mends or refuses it."""

import copy
import dataclasses
import logging

from torch import nn
from torch.fx import GraphModule

from neutron_recipes.data.reading import counted
from neutron_recipes.data.samples import Sample
from neutron_recipes.errors import AccuracyError
from neutron_recipes.graph.provenance import layer_name
from neutron_recipes.guard import wording
from neutron_recipes.guard.blame import blamed_layer
from neutron_recipes.guard.evidence import Evidence, Mend
from neutron_recipes.guard.held_log import log_held_back, release
from neutron_recipes.guard.mending import AS_PTQ, WITHOUT_WILD, Mending
from neutron_recipes.guard.verdict import RUINED_DB, Verdict
from neutron_recipes.options.recipe_type import NXPRecipeType
from neutron_recipes.pipeline.path import Steps, capture, quantize
from neutron_recipes.pipeline.plan import Plan
from neutron_recipes.pipeline.subject import Details, Subject
from neutron_recipes.quantization import averaged_range
from neutron_recipes.quantization.feeding import Feed
from neutron_recipes.quantization.non_finite import RoundedToInfinityError
from neutron_recipes.search.places import Price, keys_of
from neutron_recipes.search.running import Runner, activation_sizes, runnable_copy
from neutron_recipes.search.search import Attempt, Choice, Quantized

KIND = "lost_signal"

_HOOKS = (
    *("post_prepare_passes", "post_calibration_passes"),
    *("pre_convert_passes", "post_convert_passes"),
)

# The judged samples: as many as these activations allow in all, within limits.
_JUDGED_VALUES = 4e7
_FEWEST_JUDGED, _MOST_JUDGED = 8, 128


def quantize_guarded(plan: Plan, method: str, model: nn.Module, feed: Feed) -> GraphModule:
    captured = capture(plan, method, model, feed.example)
    guard = _Guard(Subject(plan, method, captured), feed)
    try:
        return guard.run(captured)
    finally:
        release(guard.log)


class _Guard:
    def __init__(self, subject: Subject, feed: Feed) -> None:
        self._subject, self._feed = subject, feed
        self._plan, self._method = subject.plan, subject.method
        # Training cannot be repeated.
        self._mends = self._plan.guards and feed.train_fn is None
        has_others = len(self._plan.recipe.quantization_recipe.quantizers) > 1
        self._has_stock_ranges = not (has_others or self._plan.config.get_quantizer_fn)
        self._wild: list[Sample] = []
        self._evidence = self._plan.evidence[self._method] = Evidence()
        self.log: list[logging.LogRecord] = []

    def run(self, captured: GraphModule) -> GraphModule:
        steps = self._quantize_as_asked(captured)
        reference = steps.reference if steps else self._subject.captured
        samples = self._judged_samples(reference)
        if not samples:
            assert steps is not None
            return steps.converted
        search = Mending(reference, Runner(samples), self._quantize, self._free_options())
        first = None
        if steps is not None:
            details = Details(self._plan, self.log)
            first = search.start(Choice(), Quantized(steps.converted, steps.calibrated, details))
        result = self._search(search, first)
        if result is not first:
            self._adopt(search, first, result)
        with log_held_back() as log:
            self._report_what_is_left(search, result)
        self.log = self.log + log
        self._evidence.reference = search.reference_for_lowering(result)
        return result.quantized.graph

    def _quantize_as_asked(self, captured: GraphModule) -> Steps | None:
        """None where QAT's rounding ends in infinity, which PTQ's calibration does not meet."""
        with log_held_back() as self.log:
            try:
                return quantize(self._plan, self._method, captured, self._feed)
            except RoundedToInfinityError:
                if not (self._can_switch_to_ptq() and self._feed.is_real):
                    raise
        self._feed.read_to_the_end()
        return None

    def _search(self, search: Mending, first: Attempt[Verdict] | None) -> Attempt[Verdict]:
        fails = first is None or search.fails(first)
        if first is not None and fails and self._mends:
            self._mends = not self._is_changed_by_hooks(search, first)
        if first is not None and not self._mends:
            return first
        is_averaged = self._plan.findings[self._method].has_left(averaged_range.KIND)
        if self._can_switch_to_ptq() and (fails or is_averaged):
            # With no training, nothing of QAT is lost, and every remedy is open.
            choice = Choice({AS_PTQ: True})
            fails = search.fails(search.start(choice, self._quantize(choice)))
        if fails:
            search.run()
        if first is None or search.gains(search.best.figures, first.figures):
            return search.best
        return first

    def _is_changed_by_hooks(self, search: Mending, first: Attempt[Verdict]) -> bool:
        """What a hook does on purpose is not the guard's to undo."""
        config, recipe = self._plan.config, copy.copy(self._plan.recipe)
        others = recipe.quantization_recipe
        hooks = [getattr(owner, name, None) for owner in (config, others) for name in _HOOKS]
        if not (others.post_convert_passes or (any(hooks) and search.fails_unrounded(first))):
            return False
        recipe.quantization_recipe = copy.copy(others)
        vars(recipe.quantization_recipe).update(dict.fromkeys(vars(others).keys() & _HOOKS))
        plan = self._subject.replanned(post_prepare_passes=(), post_calibration_passes=())
        plan = dataclasses.replace(plan, recipe=recipe)
        feed = self._feed.replaying(self._feed.kept.samples(), plan.findings[self._method])
        unhooked = runnable_copy(self._subject.quantize(plan, feed).graph, with_scores=True)
        return search.gains(search.measure(search.runner.outputs(unhooked)), first.figures)

    def _adopt(
        self, search: Mending, first: Attempt[Verdict] | None, result: Attempt[Verdict]
    ) -> None:
        plan, method, choice = self._plan, self._method, result.choice
        details: Details = result.quantized.details
        details.plan.records[method].calibrated_on = plan.records[method].calibrated_on
        floats = details.plan.records[method].kept_float
        self._evidence.floated = frozenset(floats - plan.records[method].kept_float)
        plan.findings[method] = details.plan.findings[method]
        plan.records[method] = details.plan.records[method]
        self.log = details.log
        measure, _ = (first or result).figures.worst(search.proven)
        harm = "QAT's rounding gave infinity"
        if first is not None:
            harm = f"int8 left {first.figures.describe(measure)}"
            self._evidence.unmended = first.quantized.graph, self._feed.example
        text = (
            f"{harm}. The guard {'; '.join(wording.steps_of(choice, len(self._wild)))}. That gives "
            f"{result.figures.describe(measure)}, on {self._sample_count(search)}."
        )
        kind = averaged_range.KIND if choice == Choice({AS_PTQ: True}) else KIND
        layers = tuple(dict.fromkeys(place.name for place in choice.places))
        self._evidence.mends.append(Mend(kind, layers, text, is_free=not layers))

    def _report_what_is_left(self, search: Mending, result: Attempt[Verdict]) -> None:
        # A doubt that has been mended as far as it goes is int8's noise again.
        measure = result.figures.failing(() if self._mends else search.proven)
        if measure is None:
            return
        layer, loss = blamed_layer(
            search.reference, result.quantized.graph, search.runner.samples, measure
        )
        text = (
            f"The quantized model has only {result.figures.describe(measure)} against the float "
            f"model, on {self._sample_count(search)}. The largest loss{loss} is at "
            f"{layer_name(layer)}."
        )
        is_qat = self._plan.recipe_type.is_qat
        remedy = wording.QAT_REMEDY if is_qat else wording.PTQ_REMEDY
        if self._mends and measure.is_proof and result.figures[measure] < RUINED_DB:
            trials = wording.tried((each.choice for each in search.attempts), len(self._wild))
            if self._wild:
                trials += f" The data has {counted(len(self._wild), 'sample')} with wild values."
            raise AccuracyError(
                f"Method {self._method!r} would be ruined by int8. {text} {trials} At least one "
                "layer with weights has to stay int8. Check that the calibration data is prepared "
                "as the real inputs are. Then scale the values at that layer to like sizes, train "
                f"with QAT, or name layers in keep_float (--keep-float). {wording.TO_EXPORT_ANYWAY}"
            )
        if not self._plan.guards and self._feed.train_fn is None:
            remedy = f"{wording.TO_MEND_IT} {remedy}"
        self._plan.findings[self._method].warn(KIND, f"{text} {remedy}", layer)

    def _judged_samples(self, reference: GraphModule) -> list[Sample]:
        """A wild sample would drown the error of all others."""
        self._wild = self._feed.kept.wild()
        affordable = int(_JUDGED_VALUES / max(sum(activation_sizes(reference)), 1))
        samples = self._feed.kept.samples(min(max(affordable, _FEWEST_JUDGED), _MOST_JUDGED))
        return self._tame(samples)

    def _tame(self, samples: list[Sample]) -> list[Sample]:
        return [each for each in samples if not any(each is wild for wild in self._wild)]

    def _can_switch_to_ptq(self) -> bool:
        return self._mends and self._plan.recipe_type.is_qat and self._has_stock_ranges

    def _free_options(self) -> list[str]:
        """What the user has set stays as set."""
        config = self._plan.config
        free = [WITHOUT_WILD] if self._wild and config.observer != "minmax" else []
        if not self._plan.recipe_type.is_qat or self._can_switch_to_ptq():
            free += ["equalize", "correct_bias", *(["observer"] if self._has_stock_ranges else [])]
        return [name for name in free if name not in config.remedies]

    def _quantize(self, choice: Choice) -> Quantized:
        options = dict(choice.options)
        as_ptq, without_wild = options.pop(AS_PTQ, False), options.pop(WITHOUT_WILD, False)
        plan = self._subject.replanned(**options)
        if as_ptq:
            delegates = plan.recipe_type.delegates
            ptq = NXPRecipeType.from_flags(use_qat=False, delegate_to_npu=delegates)
            plan = dataclasses.replace(plan, recipe_type=ptq)
        samples = self._feed.kept.samples()
        feed = self._feed.replaying(
            self._tame(samples) if without_wild else samples, plan.findings[self._method]
        )
        floats = keys_of(place for place in choice.places if place.price > Price.NONE)
        plan.records[self._method].kept_float |= floats
        return self._subject.quantize(plan, feed, keys_of(choice.places) - floats)

    def _sample_count(self, search: Mending) -> str:
        return f"{counted(len(search.runner.samples), 'sample')} of its own"
