"""The flags that both commands have for firmware and for the memory budget."""

import argparse
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from neutron_export import values

# K and M as in a linker script.
_UNITS = {"": 1, "b": 1, "k": 1 << 10, "kib": 1 << 10, "m": 1 << 20, "mib": 1 << 20}
_PREFIX = "model"


def add_board_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("firmware and memory").add_argument
    add(
        "--firmware",
        metavar="DIR",
        type=new_folder,
        help="write the C headers, a self-test and a CMake fragment to this folder",
    )
    add(
        "--firmware-prefix",
        metavar="NAME",
        type=c_name,
        default=_PREFIX,
        help="starts those files' and symbols' names (default: %(default)s)",
    )
    add(
        "--golden-samples",
        metavar="N",
        type=values.count,
        default=4,
        help="how many samples the self-test has (default: %(default)s)",
    )
    add(
        "--golden-tolerance",
        metavar="STEPS",
        type=steps,
        help="the error that it allows, in int8 steps (default: 2, or more for a sensitive model)",
    )
    add(
        "--max-ram",
        metavar="SIZE",
        type=size,
        help="fail if the pools need more, such as 4096, 512KiB or 2MiB",
    )
    add("--max-flash", metavar="SIZE", type=size, help="fail if the program is larger")


def board_conflicts(arguments: argparse.Namespace) -> Iterator[str]:
    if not arguments.firmware and arguments.firmware_prefix != _PREFIX:
        yield "--firmware-prefix needs --firmware"


def firmware_paths(arguments: argparse.Namespace) -> list[Path]:
    """Known here too, so that they can be checked before torch is imported."""
    endings = ("_pte.h", "_info.h", "_self_test.h", ".cmake", "_readme.md", "_kernel_selection.c")
    folder, prefix = arguments.firmware, arguments.firmware_prefix
    return [folder / (prefix + ending) for ending in endings] if folder else []


def size(text: str) -> int:
    if re.fullmatch("0x[0-9a-f]+", text.strip().lower()):
        return int(text, 16)
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]*)", text.strip().lower(), re.ASCII)
    if match and match[2] in ("kb", "mb"):
        raise argparse.ArgumentTypeError(
            f"{text!r} may count in thousands or in 1024s. Write KiB or MiB, or the bytes"
        )
    if not match or match[2] not in _UNITS or ("." in match[1] and _UNITS[match[2]] == 1):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 4096, 512KiB or 2MiB")
    return int(Decimal(match[1]) * _UNITS[match[2]])


def steps(text: str) -> float:
    if not 0 <= values.finite_number(text) <= 255:
        raise argparse.ArgumentTypeError(f"{text!r} is not from 0 to 255")
    return float(text)


def c_name(text: str) -> str:
    if not (text.isascii() and text.isidentifier() and text[0] != "_" and len(text) <= 64):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a letter and then up to 63 letters, digits or underscores"
        )
    return text


def new_folder(text: str) -> Path:
    path = Path(text).expanduser()
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not text or not nearest.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} cannot be a folder")
    return path
