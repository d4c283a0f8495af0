"""Runs data through a prepared model: calibration samples, or the user's `train_fn`."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import nn
from torch.fx import GraphModule
from tqdm import tqdm

from neutron_recipes.data import (
    get_random_calibration_inputs,
    read_prepared_samples,
    read_samples,
)
from neutron_recipes.data.samples import Sample
from neutron_recipes.errors import CalibrationError
from neutron_recipes.options.config import NeutronRecipeConfig, TrainFn

logger = logging.getLogger(__name__)

PROGRESS_DELAY_SECONDS = 1


def open_samples(
    config: NeutronRecipeConfig,
    method: str,
    names: Sequence[str],
    example_inputs: Sequence[Any],
    takes_any_batch: Callable[[], bool],
) -> Iterable[Sample]:
    """One method's calibration samples, from the source that the config selects."""
    specs = config.input_spec_for(method)
    data = config.value_for("calibration_data", method)
    if data is not None:
        return _with_progress(read_samples(data, specs, names), method)
    function = config.value_for("get_calibration_inputs_fn", method)
    if function is get_random_calibration_inputs:
        _warn_of_poor_ranges(method, "random noise")
    elif function is None and len(example_inputs) == 1:
        _warn_of_poor_ranges(method, "its one example input")
    source = "the example inputs" if function is None else "get_calibration_inputs_fn's result"
    data = example_inputs if function is None else function(specs)
    return _with_progress(
        read_prepared_samples(data, source, specs, names, takes_any_batch), method
    )


def train(prepared: GraphModule, train_fn: TrainFn) -> None:
    """Call `train_fn`, and refuse a result that could only quantize to a wrong program."""
    observers = {
        prepared.get_submodule(node.target) for node in prepared.graph.find_nodes(op="call_module")
    }
    ran: set[nn.Module] = set()
    with contextlib.ExitStack() as hooks:
        for observer in observers:
            hooks.enter_context(observer.register_forward_hook(lambda each, *_: ran.add(each)))
        train_fn(prepared)
    # A copy of the model takes the hooks along, but not the identities.
    if observers and not observers & ran:
        raise CalibrationError(
            "train_fn ran no data through the model, so its quantization ranges are unset. It "
            "must call the model that it is given, not the original or a copy. Without train_fn, "
            "QAT calibrates instead."
        )
    for name, tensor in prepared.state_dict().items():
        if tensor.isnan().any():
            raise CalibrationError(
                f"train_fn left NaN in {name}. Check its data for NaN, and its learning rate."
            )


def _warn_of_poor_ranges(method: str, data: str) -> None:
    logger.warning(
        "Calibrating method %r on %s, so its accuracy will be poor. Pass real samples as "
        "calibration_data (dataset_dir in the old functions).",
        method,
        data,
    )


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
