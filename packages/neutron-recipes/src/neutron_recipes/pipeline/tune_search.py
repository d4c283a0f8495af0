"""The order in which configs are tried: what is free on the board first, then float layers."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from neutron_recipes.graph.provenance import traced_name
from neutron_recipes.pipeline import tune_sensitivity as sensitivity
from neutron_recipes.pipeline.tune_trials import Judge, Quantized, Subject
from neutron_recipes.pipeline.tuning import Trial
from neutron_recipes.quantization import keep_float
from neutron_recipes.quantization.equalization import can_equalize
from neutron_recipes.quantization.weighted import multiplications

_OBSERVERS = ("percentile", "minmax", "mse")


class _OutOfTimeError(Exception):
    pass


class Search:
    def __init__(
        self, subject: Subject, judge: Judge, deadline: float, progress: Callable[[Trial], object]
    ) -> None:
        self.trials: list[Trial] = []
        self.noise: sensitivity.Noise = {}
        self.timed_out = False
        self._subject, self._judge = subject, judge
        self._deadline, self._progress = deadline, progress
        self._own_layers = subject.config.value_for("keep_float", subject.method)

    def run(self, first: Quantized, label_problem: str | None) -> Trial:
        """Return the choice. The user's own config is kept if it will do."""
        self._add(self._judge.trial(first, label_problem))
        self._best = self.trials[0], first
        with contextlib.suppress(_OutOfTimeError):
            if not self.best_free.met:
                self._try_free_remedies()
            if not self.best_free.met:
                self._try_float_layers()
        if self.best_free.met:
            return self.best_free
        return min(self.trials, key=self._preference)

    @property
    def best_free(self) -> Trial:
        return self._best[0]

    def _try_free_remedies(self) -> None:
        """Each on top of the best so far. They cost the same, so only a safe result ends this."""
        equalizing = [{"equalize": True}] if can_equalize(self._subject.captured) else []
        observers = () if self._subject.config.get_quantizer_fn else _OBSERVERS
        # Equalization comes up twice: a wild value may have hidden its gain the first time.
        changes: list[dict[str, Any]] = [*equalizing, *({"observer": each} for each in observers)]
        for change in (*changes, *equalizing, {"correct_bias": True}):
            options = self.best_free.options | change
            if self._is_safe(self.best_free):
                return
            if all(trial.options != options for trial in self.trials):
                trial, quantized = self._try(options)
                if self._quality(trial) < self._quality(self.best_free):
                    self._best = trial, quantized

    def _try_float_layers(self) -> None:
        self.noise = sensitivity.measure(self._subject, self._best[1], self._judge, self._is_late)
        sets = list(filter(self._leaves_int8_work, sensitivity.growing_sets(self.noise)))
        # Doubling and then halving, because the answer is usually near the start.
        low, high, reach = -1, len(sets), 1
        while high - low > 1:
            middle = min(low + reach, high - 1) if high == len(sets) else (low + high) // 2
            reach *= 2
            low, high = (low, middle) if self._will_do(sets[middle]) else (middle, high)
        if high < len(sets):
            kept = sets[high]
            for layer in reversed(sets[high]):
                fewer = tuple(each for each in kept if each != layer)
                if fewer and self._will_do(fewer):
                    kept = fewer
            # The free remedies may have been kept for gains that no longer matter.
            self._will_do(kept, self.trials[0])

    def _will_do(self, layers: tuple[str, ...], base: Trial | None = None) -> bool:
        options = (base or self.best_free).options | {"keep_float": (*self._own_layers, *layers)}
        known = next((trial for trial in self.trials if trial.options == options), None)
        return self._is_safe(known or self._try(options)[0])

    def _leaves_int8_work(self, layers: tuple[str, ...]) -> bool:
        """A float model meets any target, and is no answer."""
        subject = self._subject
        kept = keep_float.origins(subject.captured, (*self._own_layers, *layers), subject.method)
        layers_with_work = filter(multiplications, subject.captured.graph.nodes)
        return any(traced_name(node) not in kept for node in layers_with_work)

    def _try(self, options: dict[str, Any]) -> tuple[Trial, Quantized]:
        if self._is_late(self.trials[-1].seconds):
            raise _OutOfTimeError
        quantized = self._subject.quantized(options)
        self._add(self._judge.trial(quantized))
        return self.trials[-1], quantized

    def _add(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._progress(trial)

    def _is_late(self, needed: float = 0) -> bool:
        self.timed_out |= time.monotonic() + needed > self._deadline
        return self.timed_out

    def _is_safe(self, trial: Trial) -> bool:
        """With room to spare, so that it is likely to hold on the samples that are held back."""
        return not self._judge.target.shortfall(trial, doubting=self._judge.row_count)

    def _quality(self, trial: Trial) -> tuple[float, ...]:
        """Lower is better."""
        target = self._judge.target
        doubted = target.shortfall(trial, doubting=self._judge.row_count)
        return target.shortfall(trial), doubted, -trial.sqnr_db

    def _preference(self, trial: Trial) -> tuple[float, ...]:
        layers = len(trial.options.get("keep_float", ()))
        if self._is_safe(trial):
            return 0, layers, -trial.npu_share, len(trial.options), -trial.sqnr_db
        # Of equally good ones, the one with the fewest float layers.
        return 1, *self._quality(trial)[:2], layers, -trial.sqnr_db
