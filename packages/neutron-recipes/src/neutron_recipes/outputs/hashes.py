"""SHA-256 hashes of what went into an export."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import nn

_CHUNK_BYTES = 1 << 20


def hash_samples(samples: Iterable[Iterable[torch.Tensor]]) -> tuple[int, str]:
    """Their number, and a hash that does not depend on the kind of file that they came from."""
    digest, count = hashlib.sha256(), 0
    for sample in samples:
        count += 1
        for tensor in sample:
            digest.update(_content(tensor))
    return count, digest.hexdigest()


def hash_weights(model: nn.Module) -> str:
    digest = hashlib.sha256()
    named = dict([*model.named_parameters(), *model.named_buffers()])
    for name in sorted(named):
        digest.update(repr(name).encode() + _content(named[name]))
    return digest.hexdigest()


def hash_path(path: Path, above: tuple[Path, ...] = ()) -> str:
    """A file's hash, or for a folder that of its entries' hashes and names, without hidden ones."""
    digest = hashlib.sha256()
    # A link may lead back to a folder above it.
    if path.is_dir() and path.resolve() not in above:
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith("."):
                inner = hash_path(entry, (*above, path.resolve()))
                digest.update(os.fsencode(f"{inner}  {entry.name}\n"))
    elif path.is_file():
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
    return digest.hexdigest()


def _content(tensor: torch.Tensor) -> bytes:
    values = tensor.detach().cpu().flatten().contiguous().view(torch.uint8)
    return f"{tensor.dtype}{list(tensor.shape)}".encode() + values.numpy().tobytes()
