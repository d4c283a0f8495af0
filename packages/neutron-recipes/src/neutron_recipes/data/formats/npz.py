"""Reads an archive of named arrays."""

import functools
import zipfile
from collections.abc import Iterator
from pathlib import Path

from neutron_recipes.data.choosing import choose_arrays
from neutron_recipes.data.formats.npy import StoredArray, read_arrays
from neutron_recipes.data.names import labels_for
from neutron_recipes.data.reading import Reading
from neutron_recipes.data.samples import Record

ENDINGS = (".npz",)


def read(file: Path, index: int, reading: Reading) -> Iterator[Record]:
    with zipfile.ZipFile(file) as archive:
        yield from read_archive(archive, str(file), reading)


def read_archive(archive: zipfile.ZipFile, origin: str, reading: Reading) -> Iterator[Record]:
    arrays = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        open_member = functools.partial(archive.open, member)
        arrays[name] = StoredArray(open_member, f"{origin}[{name!r}]", member.file_size)
    groups = choose_arrays({name: each.shape for name, each in arrays.items()}, origin, reading)
    taken = {name for names in groups for name in names}
    rest = [name for name in arrays if name not in taken]
    for names in groups:
        partner = labels_for(names[0], rest) if reading.wants_labels else None
        # As `np.savez(file, inputs, labels)` writes them.
        if len(groups) == 1 and rest == [f"arr_{len(names)}"]:
            partner = rest[0]
        labels = None if partner is None else arrays[partner]
        yield from read_arrays([arrays[name] for name in names], labels, origin, reading)
