"""Reads a recording as windows of values from -1 to 1."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from neutron_recipes.data.preparation import Preparation
from neutron_recipes.data.reading import Reading, counted
from neutron_recipes.data.samples import Record
from neutron_recipes.data.windows import Window, cut, window_for
from neutron_recipes.data.wording import option
from neutron_recipes.errors import CalibrationError
from neutron_recipes.extras import import_extra

ENDINGS = (".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff")

_BLOCK_FRAMES = 65536


def check(files: Sequence[Path], index: int, reading: Reading) -> None:
    first_by_rate: dict[int, Path] = {}
    for file in files:
        with _opened(file) as sound:
            first_by_rate.setdefault(sound.samplerate, file)
            _window(file, sound.channels, index, reading)
    if len(first_by_rate) > 1:
        rates = ", ".join(f"{file} has {rate} Hz" for rate, file in first_by_rate.items())
        raise CalibrationError(
            f"The recordings have different sample rates: {rates}. Resample them to the model's "
            f"rate, beforehand or with {option('preprocess')}."
        )


def read(file: Path, index: int, reading: Reading) -> Iterator[Record]:
    with _opened(file) as sound:
        window, is_mixed = _window(file, sound.channels, index, reading)
        reading.note(f"at {sound.samplerate} Hz")
        blocks = sound.blocks(_BLOCK_FRAMES, dtype="float32", always_2d=True)
        if is_mixed:
            reading.note("mixed down to mono")
            blocks = (block.mean(axis=1, keepdims=True) for block in blocks)
        steps = [f"record at {sound.samplerate} Hz, as values from -1 to 1"]
        steps += ["average the channels"] * is_mixed
        figures = {"SAMPLE_RATE": sound.samplerate, "WINDOW": window.length}
        reading.prepared[index] = Preparation.normalized(
            "recording", steps, reading.options, 1 if is_mixed else sound.channels, figures
        )
        for start, values in cut(blocks, window, file, index, reading):
            yield Record(f"the window at frame {start} of {file}", (values,))


def _window(file: Path, channels: int, index: int, reading: Reading) -> tuple[Window, bool]:
    """The window, and whether the channels must be mixed into one to fill it."""
    for count in (channels, 1):
        if window := window_for(reading.form.row_shapes[index], count):
            return window, count != channels
    raise CalibrationError(
        f"{file} is a recording with {counted(channels, 'channel')}, which cannot fill input "
        f"{index}, of shape {reading.form.specs[index].shape}. For features such as MFCCs, turn "
        f"each file into samples with {option('preprocess')}."
    )


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    soundfile = import_extra(
        "soundfile", package="soundfile", extra="audio", purpose=f"Reading {file}"
    )
    try:
        with soundfile.SoundFile(file) as sound:
            yield sound
    except soundfile.SoundFileError as error:
        raise CalibrationError(f"Cannot read the recording {file}: {error}") from error
