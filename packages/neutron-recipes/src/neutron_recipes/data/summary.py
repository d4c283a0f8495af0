"""Says in one line how data is read, so that a wrong scale or a wrong column is seen."""

import math
import os
from collections.abc import Sequence

from neutron_recipes.data.preparation import Preparation
from neutron_recipes.data.reading import counted, listed
from neutron_recipes.data.sources import (
    CalibrationData,
    check_data_type,
    read_batches,
    start_reading,
)
from neutron_recipes.inputs.spec import InputSpecLike, InputSpecs, to_model_input_spec

_LISTED_STEPS = 6


def describe_data(
    data: CalibrationData, input_spec: InputSpecLike, names: Sequence[str] = ()
) -> str:
    """Read all of `data`, and return a line like "212 images, resized to 96x96, values 0 to 1".

    `names` are the parameters of the model's `forward`, for data that is picked by name.
    """
    check_data_type(data)
    specs = to_model_input_spec(input_spec)
    reading = start_reading(data, specs, names)
    ranges, count = [(math.inf, -math.inf)] * len(specs), 0
    for batch in read_batches(data, reading):
        count += len(batch.labels)
        ranges = [
            (min(low, float(tensor.min())), max(high, float(tensor.max())))
            for (low, high), tensor in zip(ranges, batch.inputs, strict=True)
        ]
    files = " and ".join(counted(number, noun) for noun, number in reading.file_counts.items())
    if reading.file_counts == {"image": count}:
        subject = files
    else:
        subject = counted(count, "sample") + (f" from {files}" if files else "")
    if reading.classes:
        subject += f" in {len(reading.classes):,} class folders"
    values = " and ".join(f"{_rounded(low)} to {_rounded(high)}" for low, high in ranges)
    line = ", ".join([subject, *list(reading.steps)[:_LISTED_STEPS], f"values {values}"])
    if rows := +reading.passed_over:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in rows.items())
        line += f"; {counted(rows.total(), 'row')} passed over ({reasons})"
    return f"{line}; not samples: {listed(reading.skipped)}" if reading.skipped else line


def preparation_of(
    data: object, specs: InputSpecs, names: Sequence[str] = ()
) -> dict[int, Preparation]:
    """By input. Arrays are taken as they are, so they have none."""
    if not isinstance(data, (str, os.PathLike)):
        return {}
    reading = start_reading(data, specs, names)
    next(read_batches(data, reading))
    return reading.prepared


def _rounded(value: float) -> str:
    return f"{value:.0f}" if 10 <= abs(value) < 1e9 else f"{value + 0.0:.2g}"
