"""Checks samples against the input spec, and regroups them into batches of its size."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from neutron_recipes.errors import CalibrationError
from neutron_recipes.inputs.spec import InputSpecs, describe

logger = logging.getLogger(__name__)

Sample = tuple[torch.Tensor, ...]


class Record(NamedTuple):
    """One item as the user's data has it, and where it came from."""

    origin: str
    item: Any


class SampleFormat:
    """What a model's samples look like. A row is one sample without its batch dimension."""

    def __init__(self, specs: InputSpecs, names: tuple[str, ...]) -> None:
        self.specs = specs
        self.names = names
        leading = {spec.shape[:1] for spec in specs}
        # A plain vector has features, not a batch; nor have inputs whose first sizes differ.
        is_batched = leading == {(1,)} or (
            len(leading) == 1 and any(len(spec.shape) > 1 for spec in specs)
        )
        self._rows_per_sample = specs[0].shape[0] if is_batched else 1
        self._row_shapes = [spec.shape[1:] if is_batched else spec.shape for spec in specs]
        self._warned_of_integers = False

    def fits(self, shape: Sequence[int], index: int) -> bool:
        """Whether an array is a row, or a stack of rows or of whole batches, of input `index`."""
        shape, row = tuple(shape), self._row_shapes[index]
        return shape == row or shape[1:] in (row, self.specs[index].shape)

    def is_single(self, shape: Sequence[int], index: int) -> bool:
        return tuple(shape) in (self._row_shapes[index], self.specs[index].shape)

    def check_shape(self, shape: Sequence[int], index: int, origin: str) -> None:
        if self.fits(shape, index):
            return
        wanted = self.specs[index].shape
        message = f"{origin} has shape {tuple(shape)}, but input {index} has shape {wanted}."
        if _sizes(self._row_shapes[index]) in (_sizes(shape), _sizes(shape[1:])):
            message += (
                " It fits only when transposed or reshaped: put its dimensions in the model's "
                "order (NCHW for images), even for a channels-last model."
            )
        raise CalibrationError(message)

    def regroup(
        self, records: Iterable[Record], *, keep_layout: bool = False, keep_batches: bool = False
    ) -> Iterator[Sample]:
        pending: list[Sample] = []
        for record in records:
            tensors = self._tensors(record)
            count = self._count_rows(tensors, record.origin)
            has_full_rank = all(
                tensor.dim() == len(spec.shape) and tensor.shape[1:] == spec.shape[1:]
                for tensor, spec in zip(tensors, self.specs, strict=True)
            )
            if has_full_rank and not pending and (keep_batches or count == self._rows_per_sample):
                yield tensors if keep_layout else tuple(each.contiguous() for each in tensors)
                continue
            blocks = [
                tensor.reshape(count, *row)
                for tensor, row in zip(tensors, self._row_shapes, strict=True)
            ]
            for position in range(count):
                # Cloned, because a loader may refill its buffer before the batch is complete.
                pending.append(tuple(block[position].clone() for block in blocks))
                if len(pending) == self._rows_per_sample:
                    yield self._batch(pending)
                    pending = []
        if pending:
            yield self._batch(pending)

    def _batch(self, rows: list[Sample]) -> Sample:
        # A short batch repeats its own rows: padding would add values that the data lacks.
        filled = itertools.islice(itertools.cycle(rows), self._rows_per_sample)
        return tuple(
            torch.stack(column).reshape(spec.shape).contiguous()
            for column, spec in zip(zip(*filled, strict=True), self.specs, strict=True)
        )

    def _count_rows(self, tensors: Sample, origin: str) -> int:
        counts = {
            tensor.numel() // math.prod(row)
            for tensor, row in zip(tensors, self._row_shapes, strict=True)
        }
        if len(counts) > 1:
            raise CalibrationError(
                f"The inputs in {origin} hold different numbers of samples: {sorted(counts)}."
            )
        if counts == {0}:
            raise CalibrationError(f"There are no calibration samples in {origin}.")
        return counts.pop()

    def _tensors(self, record: Record) -> Sample:
        values = self._inputs(record)
        return tuple(
            self._tensor(value, index, record.origin) for index, value in enumerate(values)
        )

    def _inputs(self, record: Record) -> Sequence[Any]:
        """The item's values for the model. Whatever follows them is labels."""
        item = record.item
        if isinstance(item, (tuple, list)) and item and isinstance(item[0], (tuple, list, Mapping)):
            item = item[0]  # (inputs, label)
        if isinstance(item, Mapping):
            if not self.names or not all(name in item for name in self.names):
                raise CalibrationError(
                    f"{record.origin} is a dict with the keys {list(item)}, but the model's inputs "
                    f"are named {list(self.names)}. Use these names, or a tuple."
                )
            return [item[name] for name in self.names]
        values = item if isinstance(item, (tuple, list)) else [item]
        if len(values) < len(self.specs):
            raise CalibrationError(
                f"{record.origin} has {len(values)} of the {len(self.specs)} inputs in "
                f"input_spec, {describe(self.specs)}."
            )
        return values[: len(self.specs)]

    def _tensor(self, value: Any, index: int, origin: str) -> torch.Tensor:
        original = _as_tensor(value, origin)
        self.check_shape(original.shape, index, origin)
        dtype = self.specs[index].dtype
        tensor = original.to(dtype)
        if not (original.isfinite().all() and tensor.isfinite().all()):
            raise CalibrationError(f"{origin} has NaN or infinity in input {index}.")
        if not dtype.is_floating_point and not torch.equal(tensor.double(), original.double()):
            raise CalibrationError(
                f"{origin} has values that input {index}, a {dtype}, cannot hold."
            )
        if dtype.is_floating_point and not original.is_floating_point():
            self._warn_of_integers(original.dtype, origin)
        return tensor

    def _warn_of_integers(self, dtype: torch.dtype, origin: str) -> None:
        if not self._warned_of_integers:
            self._warned_of_integers = True
            logger.warning(
                "%s is %s and is used as float with no scaling. If the model expects normalized "
                "values, normalize the calibration data too.",
                origin,
                dtype,
            )


def _sizes(shape: Sequence[int]) -> list[int]:
    return sorted(size for size in shape if size != 1)


def _as_tensor(value: Any, origin: str) -> torch.Tensor:
    if isinstance(value, torch.Tensor) and not value.is_complex():
        return value.detach().cpu()
    if isinstance(value, (np.ndarray, np.generic, int, float)):
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            # A copy: torch takes no read-only, reversed or big-endian arrays.
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    kind = f"{type(value).__name__} of {value.dtype}" if hasattr(value, "dtype") else type(value)
    raise CalibrationError(f"{origin} must be a tensor or an array of real numbers; got {kind}.")
