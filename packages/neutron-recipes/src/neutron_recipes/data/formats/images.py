"""Reads a photo, by default as torchvision's Resize, CenterCrop, ToTensor and Normalize would."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from neutron_recipes.data.preparation import Preparation
from neutron_recipes.data.reading import Reading
from neutron_recipes.data.samples import Record
from neutron_recipes.data.wording import option
from neutron_recipes.errors import CalibrationError, NeutronError
from neutron_recipes.extras import import_extra

ENDINGS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp"),
    *(".tif", ".tiff", ".ppm", ".pgm"),
)
MAX_PIXELS = 80_000_000

# Pillow goes by content, and would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FITTED = {"crop": "resized", "stretch": "stretched", "letterbox": "letterboxed"}


class _Frame(NamedTuple):
    channels: int
    height: int
    width: int
    is_channels_first: bool = True


def check(files: Sequence[Path], index: int, reading: Reading) -> None:
    frame = _frame(files[0], index, reading)
    _check_size(f"Input {index}", frame.width, frame.height)
    for file in files:
        with _opened(file) as image:
            _check_size(str(file), *image.size)


def read(file: Path, index: int, reading: Reading) -> Iterator[Record]:
    frame, options = _frame(file, index, reading), reading.options
    resize = options.resize or "crop"
    with _opened(file) as stored:
        image = _pillow("ImageOps", file).exif_transpose(stored)
        if frame.channels < 4:
            image.info.pop("transparency", None)  # Or Pillow warns that it is lost.
        # Pillow's own conversion to 8 bits clips deeper images.
        white = 65535 if image.mode.startswith("I") else 1 if image.mode == "F" else 255
        image = image.convert(_MODES[frame.channels] if white == 255 else "F")
        if image.size != (frame.width, frame.height):
            reading.note(f"{_FITTED[resize]} to {frame.width}x{frame.height}")
        if resize == "letterbox":
            image = _letterboxed(image, frame, (options.letterbox_fill or 0) * white / 255, file)
        else:
            image = (_cropped if resize == "crop" else _stretched)(image, frame, file)
        pixels = np.asarray(image, np.float32) / np.float32(white)
    pixels = np.broadcast_to(np.atleast_3d(pixels), (frame.height, frame.width, frame.channels))
    if options.bgr and frame.channels > 1:
        reading.note("in BGR order")
        pixels = pixels[..., [2, 1, 0, 3][: frame.channels]]
    is_float = reading.form.specs[index].dtype.is_floating_point
    reading.prepared[index] = Preparation.of_images(options, frame.channels, is_float=is_float)
    if not is_float:
        pixels = (pixels * 255).round()
    pixels = reading.normalize(pixels, file)
    yield Record(str(file), (pixels.transpose(2, 0, 1) if frame.is_channels_first else pixels,))


def _frame(file: Path, index: int, reading: Reading) -> _Frame:
    shape = reading.form.specs[index].shape
    match shape if len(shape) == 3 and shape[0] == 3 else reading.form.row_shapes[index]:
        case (channels, height, width) if channels in _MODES:
            return _Frame(channels, height, width)
        case (height, width, channels) if channels in _MODES:
            return _Frame(channels, height, width, is_channels_first=False)
        case (height, width):
            return _Frame(1, height, width)
    raise CalibrationError(
        f"{file} is an image, but input {index} has shape {shape}, which is no image of 1, 3 or 4 "
        f"channels. Turn each file into samples with {option('preprocess')}."
    )


def _stretched(image: Any, frame: _Frame, file: Path) -> Any:
    return image.resize((frame.width, frame.height), _pillow("Image", file).Resampling.BILINEAR)


def _letterboxed(image: Any, frame: _Frame, grey: float, file: Path) -> Any:
    factor = min(frame.width / image.width, frame.height / image.height)
    width, height = (max(round(size * factor), 1) for size in image.size)
    fill = (
        grey
        if image.mode == "F"
        else (*[int(grey)] * min(frame.channels, 3), 255)[: frame.channels]
    )
    canvas = _pillow("Image", file).new(image.mode, (frame.width, frame.height), fill)
    inner = _stretched(image, _Frame(frame.channels, height, width), file)
    canvas.paste(inner, ((frame.width - width) // 2, (frame.height - height) // 2))
    return canvas


def _cropped(image: Any, frame: _Frame, file: Path) -> Any:
    width, height = image.size
    if width * frame.height > height * frame.width:
        width, height = width * frame.height // height, frame.height
    else:
        width, height = frame.width, height * frame.width // width
    _check_size(f"{file}, once resized on its short side,", width, height)
    left, top = round((width - frame.width) / 2), round((height - frame.height) / 2)
    resized = _stretched(image, _Frame(frame.channels, height, width), file)
    return resized.crop((left, top, left + frame.width, top + frame.height))


def _check_size(subject: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise CalibrationError(
            f"{subject} has {width}x{height} pixels, and the limit is {MAX_PIXELS:,}."
        )


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    pillow = _pillow("Image", file)
    try:
        # Our own limit is below the size that Pillow warns of.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pillow.DecompressionBombWarning)
            image = pillow.open(file, formats=_FORMATS)
        with image:
            yield image
    except NeutronError:
        raise
    except pillow.DecompressionBombError as error:
        raise CalibrationError(f"{file} has more pixels than the limit, {MAX_PIXELS:,}.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise CalibrationError(f"Cannot read the image {file}: {error}") from error


def _pillow(module: str, file: Path) -> ModuleType:
    return import_extra(
        f"PIL.{module}", package="pillow", extra="images", purpose=f"Reading {file}"
    )
