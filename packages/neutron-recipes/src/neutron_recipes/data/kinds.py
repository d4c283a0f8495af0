"""The table of the kinds of file that samples are read from."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from neutron_recipes.data.formats import audio, images, npy, npz, preprocessed, pt, raw, tables
from neutron_recipes.data.reading import Reading
from neutron_recipes.data.samples import Record


class Kind(NamedTuple):
    """`read` and `check` also take the index of the input that the files are for."""

    noun: str
    endings: tuple[str, ...]
    read: Callable[[Path, int, Reading], Iterator[Record]]
    check: Callable[[Sequence[Path], int, Reading], None] | None = None
    options: tuple[str, ...] = ()
    holds_all_inputs: bool = False


TABLE_OPTIONS = ("label_column", "header", "separator", "decimal")
RAW = Kind("file", raw.ENDINGS, raw.read, raw.check)
NPZ = Kind("file", npz.ENDINGS, npz.read, options=("arrays",), holds_all_inputs=True)
IMAGE = Kind("image", images.ENDINGS, images.read, images.check, ("mean", "std", "resize", "bgr"))
AUDIO = Kind("recording", audio.ENDINGS, audio.read, audio.check, ("mean", "std", "hop"))
PREPROCESSED = Kind("file", (), preprocessed.read, options=("preprocess",), holds_all_inputs=True)
_KINDS = (
    RAW,
    Kind("file", npy.ENDINGS, npy.read),
    NPZ,
    Kind("file", pt.ENDINGS, pt.read, options=("arrays",), holds_all_inputs=True),
    IMAGE,
    AUDIO,
    Kind(
        "table",
        tables.ENDINGS,
        tables.read,
        options=("mean", "std", "hop", "columns", *TABLE_OPTIONS),
    ),
)
_BY_ENDING = {ending: kind for kind in _KINDS for ending in kind.endings}


def kind_of(file: Path, reading: Reading) -> Kind | None:
    return PREPROCESSED if reading.options.preprocess else _BY_ENDING.get(file.suffix.lower())
