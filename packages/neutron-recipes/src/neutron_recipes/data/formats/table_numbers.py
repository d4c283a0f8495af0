"""Parses a table's numbers, with either decimal mark, and refuses what could mean two values."""

import math
import re
from collections.abc import Sequence

_OTHER_MARK = {".": ",", ",": "."}
# By decimal mark: a number whose thousands are set apart by anything else.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}' \xa0\u202f]\d{{3}})+([{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class NumberParser:
    """`head` holds the first cells of the table's columns of numbers."""

    def __init__(self, separator: str, head: Sequence[str]) -> None:
        cells = list(map(_with_plain_minus, head))
        self._mark = next(filter(None, map(_certain_mark, cells)), None)
        # Semicolons are the separator of the countries that write decimal commas.
        self._doubtful_mark = "." if separator == ";" else ","
        # Thousands are set apart only in large numbers, but a fixed precision shows in all.
        if separator == ";" and all("." in cell for cell in cells):
            self._mark = self._mark or "."
        self._groups = self._mark is not None and any(
            _GROUPED[self._mark].fullmatch(cell) and _certain_mark(cell) for cell in cells
        )

    def parse(self, cell: str) -> float:
        """Raises a ValueError that completes a sentence about the cell."""
        text = _with_plain_minus(cell)
        mark = _certain_mark(text)
        if mark is None and _EITHER_WAY.fullmatch(text):
            mark = self._mark if self._groups else text[-4]
            if self._mark is None and mark == self._doubtful_mark:
                raise ValueError(
                    "may have a decimal mark or a thousands separator. Save the table with commas "
                    "between the columns, decimal points, and no thousands separators"
                )
        if _GROUPED[mark or "."].fullmatch(text):
            text = re.sub(rf"[^-+\d{mark or '.'}]", "", text)
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or "_" in text:
            raise ValueError("is not a number")
        if mark and self._mark not in (None, mark):
            raise ValueError(
                f"has {mark!r}, but other numbers have the decimal mark {self._mark!r}"
            )
        self._mark = self._mark or mark
        return value


def _with_plain_minus(cell: str) -> str:
    return cell.replace("\N{MINUS SIGN}", "-")


def _certain_mark(text: str) -> str | None:
    position = max(text.rfind("."), text.rfind(","))
    if position < 0 or _EITHER_WAY.fullmatch(text):
        return None
    last = text[position]
    return last if text.count(last) == 1 else _OTHER_MARK[last]
