"""Writes data files, and reads them back through the library."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from neutron_recipes import to_model_input_spec
from neutron_recipes.data import read_labelled_samples, read_samples


def read(data, spec, names=()):
    return list(read_samples(data, to_model_input_spec(spec), names))


def rows(data, spec, names=(), index=0):
    """All that one input is fed, in one tensor."""
    return torch.cat([sample[index] for sample in read(data, spec, names)])


def labelled(data, spec, names=()):
    return list(read_labelled_samples(data, to_model_input_spec(spec), names))


def labels(data, spec, names=()):
    return torch.cat([sample.labels for sample in labelled(data, spec, names)]).tolist()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, torch.as_tensor(expected).float(), rtol=0, atol=0)


def save(name, value):
    """Write `value` in the format that the ending names, and return the top of the path."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(value, Image.Image):
        value.save(path)
        return path.parts[0]
    with path.open("wb") as file:
        if isinstance(value, (bytes, str)):
            file.write(value.encode() if isinstance(value, str) else value)
        elif path.suffix.lower() == ".npy":
            np.save(file, value)
        elif path.suffix.lower() == ".npz":
            np.savez_compressed(file, **value)
        elif path.suffix.lower() == ".pt":
            torch.save(value, file)
        else:
            file.write(value.numpy().tobytes())
    return path.parts[0]


def save_all(files):
    return [save(name, value) for name, value in files.items()].pop()
