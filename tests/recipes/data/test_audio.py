import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from neutron_recipes import CalibrationError, DataFiles, MissingExtraError, describe_data
from support.data import assert_same, labels, read, rows, save

PCM = np.random.default_rng(0).integers(-(2**15), 2**15, (70_000, 2), np.int16)
SOUND = torch.from_numpy(PCM / 2**15).float()


def record(name, pcm=PCM[:, 0], rate=16000, subtype=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, pcm, rate, subtype)
    return Path(name).parts[0]


@pytest.mark.parametrize(
    ("name", "subtype"), [("a.wav", None), ("a.WAV", "PCM_24"), ("a.flac", None)]
)
def test_values_are_scaled_and_cut_end_to_end(name, subtype):
    expected = SOUND[:64_000, 0].reshape(4, 1, 16_000)
    assert_same(rows(record(name, subtype=subtype), (1, 1, 16_000)), expected)


def test_stereo_is_kept_or_mixed_down_as_the_input_needs():
    data = DataFiles(record("a.wav", PCM), hop=3000)
    expected = SOUND.unfold(0, 8000, 3000)
    assert_same(rows(data, (1, 2, 8000)), expected)
    assert_same(rows(data, (1, 8000, 2)), expected.mT)
    assert_same(rows(data, (1, 8000)), expected.mean(1))
    assert describe_data(data, (1, 8000)) == (
        "21 samples from 1 recording, at 16000 Hz, mixed down to mono, "
        "in windows of 8,000 every 3,000, values -1 to 0.99"
    )


def test_every_window_has_its_folders_label():
    record("d/no/a.wav", PCM[:200, 0])
    assert labels(record("d/yes/a.wav", PCM[:100, 0]), (1, 100)) == [0, 0, 1]


def test_different_rates_are_refused_by_name():
    record("d/a.wav")
    with pytest.raises(CalibrationError, match=r"a\.wav has 16000 Hz, d/b\.flac has 44100 Hz"):
        read(record("d/b.flac", rate=44100), (1, 100))


@pytest.mark.parametrize(
    ("data", "shape", "message"),
    [
        (lambda: record("a.wav"), (1, 49, 10), "MFCCs.*--preprocess"),
        (lambda: record("a.wav", PCM[:10]), (1, 100), r"a\.wav \(only 10 of a window's 100"),
        (lambda: save("a.wav", b"RIFF"), (1, 100), r"Cannot read the recording a\.wav"),
    ],
)
def test_refused(data, shape, message):
    with pytest.raises(CalibrationError, match=message):
        read(data(), shape)


def test_without_soundfile(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(MissingExtraError, match="'audio' extra"):
        read(record("a.wav"), (1, 100))
