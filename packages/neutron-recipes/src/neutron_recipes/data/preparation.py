"""How files became one input's samples, so that the board can treat its own data alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from neutron_options.data_files import DataFiles

_RESIZING = {
    "crop": "resize it bilinearly until it just covers the input, and keep the centre",
    "stretch": "stretch it bilinearly to the size of the input",
    "letterbox": "resize it bilinearly until it just fits, and centre it on the grey {}",
}


@dataclass(frozen=True)
class Preparation:
    """A value is `(x - mean) / std` after the steps before them, by channel or column."""

    kind: Literal["image", "table", "recording", "function"]
    steps: tuple[str, ...]
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    # Whole numbers that a firmware needs, by the ends of their macros' names.
    figures: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of_images(cls, options: DataFiles, channels: int, *, is_float: bool) -> "Preparation":
        resize, fill = options.resize or "crop", options.letterbox_fill or 0
        is_bgr = bool(options.bgr) and channels > 1
        order = ("BGRA" if is_bgr else "RGBA")[:channels]
        steps = [
            f"take the image upright, as {order if channels > 1 else 'grey'} values from 0 to 255",
            _RESIZING[resize].format(fill),
            *(["divide by 255"] if is_float else []),
        ]
        figures = {f"RESIZE_{name.upper()}": int(name == resize) for name in _RESIZING}
        figures |= {"LETTERBOX_FILL": fill, "BGR": int(is_bgr), "DIVISOR": 255 if is_float else 1}
        return cls.normalized("image", steps, options, channels, figures)

    @classmethod
    def normalized(
        cls,
        kind: Literal["image", "table", "recording"],
        steps: Sequence[str],
        options: DataFiles,
        channels: int,
        figures: dict[str, int],
    ) -> "Preparation":
        """`steps` are those before `mean` and `std`."""
        mean, std = _for_each(options.mean, 0, channels), _for_each(options.std, 1, channels)
        more = [
            f"{verb} {', '.join(f'{n:g}' for n in (given if len(set(given)) > 1 else given[:1]))}"
            for verb, given, idle in (("subtract", mean, 0), ("divide by", std, 1))
            if set(given) != {idle}
        ]
        return cls(kind, (*steps, *more), mean, std, tuple(figures.items()))


def _for_each(given: float | Sequence[float] | None, idle: float, count: int) -> tuple[float, ...]:
    numbers = tuple(given) if isinstance(given, Sequence) else (idle,)
    return numbers * count if len(numbers) == 1 else numbers
