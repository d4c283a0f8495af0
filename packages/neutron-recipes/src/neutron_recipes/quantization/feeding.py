"""Runs data through a prepared model: calibration samples, or the user's `train_fn`."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule
from tqdm import tqdm

from neutron_recipes.data import get_random_calibration_inputs, read_prepared_samples, read_samples
from neutron_recipes.data.samples import Sample
from neutron_recipes.errors import CalibrationError
from neutron_recipes.findings import Findings
from neutron_recipes.graph.aliases import state_of
from neutron_recipes.inputs.spec import InputSpecs
from neutron_recipes.options.config import NeutronRecipeConfig, TrainFn
from neutron_recipes.passes.repairs import averaged_range, poor_calibration
from neutron_recipes.quantization.non_finite import explain_failure

PROGRESS_DELAY_SECONDS = 1
# For the comparison with the float model, which must stay cheap.
_CHECKED_SAMPLES = 4
# For the repairs that depend on values, which have to be known before calibration.
_PREVIEWED_SAMPLES = 256
_PREVIEWED_BYTES = 32 * 2**20


class Feed:
    """One method's data. A source of samples is read once, and its first sample at once."""

    def __init__(
        self,
        config: NeutronRecipeConfig,
        method: str,
        names: Sequence[str],
        examples: Sequence[Any],
        findings: Findings,
        train_fn: TrainFn | None,
    ) -> None:
        self.train_fn = train_fn
        self.example = tuple(examples[0])
        # Known after capture.
        self.takes_any_batch = False
        # A few real samples that the model has been given.
        self.seen: list[Sample] = []
        self._method = method
        self._findings = findings
        self._specs = config.input_spec_for(method)
        self._preview: list[Sample] = []
        self._random_state: torch.Tensor | None = None
        self._samples: Iterator[Sample] = iter(())
        self._is_real = True
        data = config.value_for("calibration_data", method)
        function = config.value_for("get_calibration_inputs_fn", method)
        if train_fn is not None:
            if function is not None:
                # The old pipeline called it too, and training continues from that random state.
                function(self._specs)
        elif data is not None:
            self._samples = iter(read_samples(data, self._specs, names))
        else:
            self._samples = self._prepared_samples(function, examples, names)

    def preview(self, draw_first: Callable[[], None]) -> list[Sample]:
        """The first samples, ahead of their time. There are none with a `train_fn`.

        A source may shuffle, so it gets the random stream that it would get in its turn: after the
        draws that `draw_first` makes.
        """
        if self.train_fn is None and not self._preview:
            with torch.random.fork_rng(devices=[]):
                draw_first()
                size = 0
                for sample in itertools.islice(self._samples, _PREVIEWED_SAMPLES):
                    self._preview.append(_copy(sample))
                    size += sum(tensor.nbytes for tensor in sample)
                    if size >= _PREVIEWED_BYTES:
                        break
                self._random_state = torch.get_rng_state()
        return self._preview

    def calibrate(
        self,
        prepared: GraphModule,
        reference: GraphModule,
        more: Callable[[], Iterable[Any]] | None,
    ) -> None:
        """`more` gives other recipes' samples. `reference` is the float graph, for errors."""
        if self._random_state is not None:
            torch.set_rng_state(self._random_state)
        variety = poor_calibration.Variety()
        samples = self._in_turn(more)
        # A buffer that takes a gradient along says so in the old pipeline's bytes.
        has_state = torch.is_grad_enabled() and bool(state_of(prepared))
        watch = averaged_range.watch(prepared, self._findings)
        with watch if self._is_real else contextlib.nullcontext():
            for index, sample in enumerate(_with_progress(samples, self._method)):
                variety.add(sample)
                if self._is_real and index < _CHECKED_SAMPLES:
                    self.seen.append(_first_batch(sample, self._specs))
                with (
                    explain_failure(prepared, reference, sample, index),
                    torch.set_grad_enabled(has_state),
                ):
                    prepared(*_copy(sample))
        self._preview = []
        if self._is_real:
            variety.warn_if_poor(self._findings)

    def train(self, prepared: GraphModule) -> None:
        """Call `train_fn`, and refuse a result that could only quantize to a wrong program."""
        assert self.train_fn is not None
        nodes = prepared.graph.find_nodes(op="call_module")
        observers = {prepared.get_submodule(node.target) for node in nodes}
        ran: set[nn.Module] = set()

        def keep_latest(_: nn.Module, inputs: Sample) -> None:
            self.seen = [*self.seen, _first_batch(inputs, self._specs)][-_CHECKED_SAMPLES:]

        with contextlib.ExitStack() as hooks:
            hooks.enter_context(prepared.register_forward_pre_hook(keep_latest))
            for observer in observers:
                hooks.enter_context(observer.register_forward_hook(lambda each, *_: ran.add(each)))
            self.train_fn(prepared)
        # A copy of the model takes the hooks along, but not the identities.
        if observers and not observers & ran:
            raise CalibrationError(
                "train_fn ran no data through the model, so its quantization ranges are unset. It "
                "must call the model that it is given, not the original or a copy. Without "
                "train_fn, QAT calibrates instead."
            )
        for name, tensor in prepared.state_dict().items():
            if tensor.isnan().any():
                raise CalibrationError(
                    f"train_fn left NaN in {name}. Check its data for NaN, and its learning rate."
                )

    def _in_turn(self, more: Callable[[], Iterable[Any]] | None) -> Iterator[Sample]:
        yield from self._preview
        yield from self._samples
        if more is not None:
            yield from more()

    def _prepared_samples(
        self, function: Callable[..., Any] | None, examples: Sequence[Any], names: Sequence[str]
    ) -> Iterator[Sample]:
        if function is get_random_calibration_inputs:
            self._is_real = False
            poor_calibration.warn(self._findings, "random noise")
        elif function is None and len(examples) == 1:
            poor_calibration.warn(self._findings, "its one example input")
        source = "the example inputs" if function is None else "get_calibration_inputs_fn's result"
        data = examples if function is None else function(self._specs)
        return iter(
            read_prepared_samples(data, source, self._specs, names, lambda: self.takes_any_batch)
        )


def _copy(sample: Iterable[torch.Tensor]) -> Sample:
    """A model may change its inputs, and a loader may refill its buffers."""
    return tuple(tensor.detach().clone() for tensor in sample)


def _first_batch(sample: Sample, specs: InputSpecs) -> Sample:
    rows = (slice(spec.shape[0]) if spec.shape else ... for spec in specs)
    return _copy(tensor[each] for tensor, each in zip(sample, rows, strict=False))


def _with_progress(samples: Iterable[Sample], method: str) -> Iterable[Sample]:
    if sys.stderr is not None and sys.stderr.isatty():
        samples = tqdm(
            samples,
            f"Calibrating {method}",
            unit=" samples",
            delay=PROGRESS_DELAY_SECONDS,
            leave=False,
        )
    yield from samples
