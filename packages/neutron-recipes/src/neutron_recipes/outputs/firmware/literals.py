"""Numbers and names as C, CMake and Markdown text. A name can be anything, and stays a name."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import torch

C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "uint8_t",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_BYTES_PER_LINE = 16
_VALUES_PER_LINE = 8


def c_bytes(data: bytes) -> str:
    lines = (data[at : at + _BYTES_PER_LINE] for at in range(0, len(data), _BYTES_PER_LINE))
    return "\n".join(f"  0x{line.hex(' ').replace(' ', ', 0x')}," for line in lines)


def c_values(row: torch.Tensor) -> str:
    if row.is_floating_point():
        texts = list(map(c_float if row.dtype == torch.float32 else repr, row.tolist()))
    else:
        texts = [str(int(value)) for value in row.tolist()]
    count = _VALUES_PER_LINE if row.is_floating_point() else 2 * _VALUES_PER_LINE
    return "\n".join(
        f"    {', '.join(texts[at : at + count])}," for at in range(0, len(texts), count)
    )


def c_float(value: float) -> str:
    """The shortest text that gives the same float32. It always has a point or an exponent."""
    return f"{np.float32(value)!s}f"


def c_list(sizes: Sequence[object]) -> str:
    """C has no empty array, so a scalar gets one entry, which its rank of 0 makes unused."""
    return "{" + (", ".join(map(str, sizes)) or "0") + "}"


def c_string(text: str) -> str:
    # Octal, because a hexadecimal escape would swallow the digits after it.
    escaped = re.sub(rb"[^\w .:-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


def plain(text: str) -> str:
    """For comments, messages and Markdown: with nothing that means something in any of them."""
    return re.sub(r"[^\w .:-]", "_", text, flags=re.ASCII)


def prose(text: str) -> str:
    """As `plain`, with commas and the signs of numbers."""
    return re.sub(r"[^\w .,:+-]", "_", text, flags=re.ASCII)


def stems(prefix: str, methods: Iterable[str]) -> dict[str, str]:
    """The start of each method's C names. They differ in any letter case, as macros must."""
    names = list(methods)
    found: dict[str, str] = {}
    # `forward` first, because it has the first claim to the bare prefix.
    for name in sorted(names, key="forward".__ne__):
        words = (
            [] if name == "forward" or len(names) == 1 else re.findall("[a-z0-9]+", name.lower())
        )
        stem = base = "_".join([prefix, *words])
        number = 1
        while stem in found.values():
            number += 1
            stem = f"{base}_{number}"
        found[name] = stem
    return found
