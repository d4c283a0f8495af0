"""The public description of how to read a file or a folder."""

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

from neutron_options import checks
from neutron_options.errors import ConfigError, ConfigTypeError
from neutron_options.option import check_fields, choice, documented, option, options_of

Resize = Literal["crop", "stretch", "letterbox"]
DecimalMark = Literal[".", ","]


@dataclass(frozen=True)
class DataFiles:
    """A file or a folder of samples, with options for reading it. It goes wherever a path does.

    Attributes:
        path: the file or the folder.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    mean: float | Sequence[float] | None = option(
        "subtract this: one value, or one for each channel or column", checks.numbers, "M,M"
    )
    std: float | Sequence[float] | None = option(
        "then divide by this. Images are 0..1 before both", checks.positive_numbers, "S,S"
    )
    resize: Resize | None = choice(
        "how a photo is fitted; by default its centre is cropped", Resize
    )
    letterbox_fill: int | None = option(
        "the grey of those bars, from 0 (the default) to 255", checks.whole(0, 255), "N"
    )
    bgr: bool | None = option(
        "give a photo's channels, and take mean and std, in OpenCV's order", default=None
    )
    columns: str | Sequence[str] | None = option(
        "the columns of a table that the model takes, in its order", checks.names, "A,B"
    )
    label_column: str | None = option("the column that holds the labels", checks.name, "NAME")
    header: bool | None = option(
        "whether a table's first row names its columns, even by numbers", default=None
    )
    separator: str | None = option(
        "the character between a table's cells, or tab or space", checks.separator, "CHAR"
    )
    decimal: DecimalMark | None = choice("a table's decimal mark", DecimalMark)
    hop: int | None = option(
        "rows or frames from one window to the next; by default its length", checks.whole(1), "N"
    )
    arrays: str | Sequence[str] | None = option(
        "the arrays of a .npz or .pt file that the model takes", checks.names, "A,B"
    )
    preprocess: Callable[[Path], Any] | None = option(
        "takes each file's path and returns its samples, in place of our readers", checks.function
    )

    def __post_init__(self) -> None:
        if not isinstance(self.path, (str, os.PathLike)):
            raise ConfigTypeError(f"DataFiles takes a path; got {type(self.path).__name__}.")
        check_fields(self, DataFiles)
        if self.letterbox_fill is not None and self.resize != "letterbox":
            raise ConfigError("letterbox_fill needs resize='letterbox'.")

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def given_options(self) -> list[str]:
        """The names of the options that are set."""
        return [name for name in options_of(self) if getattr(self, name) is not None]


DataFiles.__doc__ = f"{DataFiles.__doc__}{documented(DataFiles)}"
