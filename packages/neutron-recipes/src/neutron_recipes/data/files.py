"""Reads samples from files and folders."""

import contextlib
import functools
import logging
import math
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from neutron_recipes.data.formats.npy import StoredArray
from neutron_recipes.data.samples import Record, SampleFormat
from neutron_recipes.errors import CalibrationError, PathNotFoundError
from neutron_recipes.inputs.spec import ModelInputSpec

logger = logging.getLogger(__name__)

_RAW_ENDINGS = (".bin", ".raw", "")
_TORCH_ENDINGS = (".pt", ".pth")
_ENDINGS = (*_RAW_ENDINGS, *_TORCH_ENDINGS, ".npy", ".npz")
_DESKTOP_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "icon\r"}


def read_path(path: Path, form: SampleFormat) -> Iterator[Record]:
    if not path.exists():
        raise PathNotFoundError(f"The calibration data {str(path)!r} does not exist.")
    groups = _file_groups(path, len(form.specs)) if path.is_dir() else [[path]]
    # Every file's kind and size first, so that a bad one does not show an hour later.
    for files in groups:
        _check_files(files, form)
    for files in groups:
        with _naming_failures(files):
            yield from _read_files(files, form)


def read_archive(archive: zipfile.ZipFile, origin: str, form: SampleFormat) -> Iterator[Record]:
    """Take an archive's arrays by the model's input names, or else in their stored order."""
    arrays = {
        name.removesuffix(".npy"): StoredArray(
            functools.partial(archive.open, name), f"{origin}[{name.removesuffix('.npy')!r}]"
        )
        for name in archive.namelist()
    }
    stored = list(arrays.values())
    if form.names and all(name in arrays for name in form.names):
        groups = [[arrays[name] for name in form.names]]
    elif len(form.specs) == 1:
        # Arrays of another shape are labels. If none fits, the first one says why.
        groups = [[array] for array in stored if form.fits(array.shape, 0)] or [stored[:1]]
    else:
        groups = [stored[: len(form.specs)]]
    for group in groups:
        if len(group) < len(form.specs):
            raise CalibrationError(
                f"{origin} has {len(group)} arrays, too few for {len(form.specs)} inputs."
            )
        yield from _read_arrays(group, origin, form)


def _entries(folder: Path) -> list[Path]:
    with _naming_failures([folder]):
        wanted = [
            entry
            for entry in folder.iterdir()
            if not entry.name.startswith(".") and entry.name.lower() not in _DESKTOP_LITTER
        ]
    # By name as text, like the old pipeline: the order of samples affects the ranges.
    return sorted(wanted, key=lambda entry: (entry.stem + entry.suffix.lower(), entry.name))


def _file_groups(folder: Path, input_count: int) -> list[list[Path]]:
    """The folder's files, grouped so that each group has all of the model's inputs."""
    groups: list[list[Path]] = []
    for entry in _entries(folder):
        if not entry.is_dir():
            groups.append([entry])
        elif input_count == 1:
            groups += _file_groups(entry, input_count)
        else:
            groups.append(_sample_files(entry, input_count))
    return groups


def _sample_files(folder: Path, input_count: int) -> list[Path]:
    files = _entries(folder)
    if len(files) < input_count:
        raise CalibrationError(
            f"{folder} has {len(files)} files, too few for the model's {input_count} inputs."
        )
    if extra := files[input_count:]:
        logger.warning(
            "%s has more files than the model has inputs; not used: %s.",
            folder,
            ", ".join(file.name for file in extra),
        )
    return files[:input_count]


def _check_files(files: Sequence[Path], form: SampleFormat) -> None:
    for file, spec in zip(files, form.specs, strict=False):
        ending = file.suffix.lower()
        if ending not in _ENDINGS or not file.is_file() or (ending == ".npz" and len(files) > 1):
            raise CalibrationError(
                f"{file} is an unknown kind of file here. Calibration data is read from raw .bin, "
                ".npy, .npz and .pt files; move anything else out of the folder."
            )
        if len(files) < len(form.specs) and ending not in (".npz", *_TORCH_ENDINGS):
            raise CalibrationError(
                f"{file} is one file, too few for the model's {len(form.specs)} inputs. Give each "
                "sample a subfolder with a file for each input, or use a .npz file."
            )
        if ending in _RAW_ENDINGS:
            _check_raw_size(file, spec)


def _check_raw_size(file: Path, spec: ModelInputSpec) -> None:
    size, wanted = file.stat().st_size, math.prod(spec.shape) * spec.dtype.itemsize
    if size != wanted:
        raise CalibrationError(
            f"{file} has the wrong size: {size} bytes, where one {spec.dtype} sample of shape "
            f"{spec.shape} has {wanted}."
        )


@contextlib.contextmanager
def _naming_failures(files: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CalibrationError(f"Cannot read {', '.join(map(str, files))}: {error}") from error


def _read_files(files: Sequence[Path], form: SampleFormat) -> Iterator[Record]:
    origin = " + ".join(map(str, files))
    endings = {file.suffix.lower() for file in files}
    if endings == {".npz"}:
        with zipfile.ZipFile(files[0]) as archive:
            yield from read_archive(archive, origin, form)
    elif endings == {".npy"}:
        yield from _read_arrays([_stored_array(file) for file in files], origin, form)
    elif len(files) > 1:
        yield Record(origin, tuple(map(_load, files, form.specs)))
    else:
        content = _load(files[0], form.specs[0])
        if _is_sample_list(content, form):
            for index, item in enumerate(content):
                yield Record(f"sample {index} of {origin}", item)
        else:
            yield Record(origin, content)


def _is_sample_list(content: object, form: SampleFormat) -> bool:
    """Tell a saved list of samples from one sample's inputs and label."""
    if not isinstance(content, (list, tuple)):
        return False
    return all(isinstance(item, (list, tuple, dict)) for item in content) or (
        len(form.specs) == 1
        and all(isinstance(item, torch.Tensor) and form.fits(item.shape, 0) for item in content)
    )


def _read_arrays(
    arrays: Sequence[StoredArray], origin: str, form: SampleFormat
) -> Iterator[Record]:
    for index, array in enumerate(arrays):
        form.check_shape(array.shape, index, array.origin)
    is_single = any(form.is_single(array.shape, index) for index, array in enumerate(arrays))
    if is_single or len({array.shape[0] for array in arrays}) > 1:
        yield Record(origin, tuple(array.load() for array in arrays))
        return
    for index, values in enumerate(zip(*(array.slices() for array in arrays), strict=True)):
        yield Record(f"sample {index} of {origin}", values)


def _stored_array(file: Path) -> StoredArray:
    return StoredArray(lambda: file.open("rb"), str(file))


def _load(file: Path, spec: ModelInputSpec) -> Any:
    ending = file.suffix.lower()
    if ending in _RAW_ENDINGS:
        return torch.frombuffer(bytearray(file.read_bytes()), dtype=spec.dtype).reshape(spec.shape)
    if ending == ".npy":
        return _stored_array(file).load()
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, KeyError, IndexError, ValueError) as error:
        raise CalibrationError(
            f"{file} is not a file of plain tensors. Pickled code and objects are never loaded."
        ) from error
