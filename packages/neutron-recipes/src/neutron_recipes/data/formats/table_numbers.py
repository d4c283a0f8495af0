"""Parses a table's numbers, with either decimal mark, and refuses what could mean two values."""

import math
import re
from collections.abc import Sequence

from neutron_recipes.data.wording import either, option

_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?((\d[\d.,' \xa0\u202f]*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)",
    re.IGNORECASE,
)
_OTHER_MARK = {".": ",", ",": "."}
# By decimal mark: a number whose thousands are set apart by anything else.
_GROUPED = {
    mark: re.compile(rf"[-+\u2212]?[1-9]\d{{0,2}}([{other}' \xa0\u202f]\d{{3}})+([{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}
_EITHER_WAY = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


class NumberParser:
    """`head` holds the first cells of the table's columns of numbers."""

    def __init__(self, separator: str, head: Sequence[str], decimal: str | None) -> None:
        self._mark = decimal or next(filter(None, map(_certain_mark, head)), None)
        # Semicolons are the separator of the countries that write decimal commas.
        self._doubtful_mark = "." if separator == ";" else ","
        # Thousands are set apart only in large numbers, but a fixed precision shows in all.
        if separator == ";" and all("." in cell for cell in head):
            self._mark = self._mark or "."
        grouped = filter(_GROUPED[self._mark or "."].fullmatch, head)
        self._groups = bool(decimal or any(map(_certain_mark, grouped)))

    def parse(self, text: str) -> float:
        """Raises a ValueError that completes a sentence about the cell."""
        mark = _certain_mark(text)
        if mark is None and _EITHER_WAY.fullmatch(text):
            mark = self._mark if self._groups else text[-4]
            if self._mark is None and mark == self._doubtful_mark:
                small = f"{text[:-4]}.{text[-3:]}", "decimal", mark
                raise ValueError(
                    either(small, (text[:-4] + text[-3:], "decimal", _OTHER_MARK[mark]))
                )
        if _GROUPED[mark or "."].fullmatch(text):
            text = re.sub(rf"[^-+\u2212\d{mark or '.'}]", "", text)
        try:
            value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or "_" in text:
            raise ValueError("is not a number")
        if mark and self._mark not in (None, mark):
            raise ValueError(
                f"has {mark!r}, but the decimal mark is {self._mark!r}. If it sets thousands "
                f"apart, use {option('decimal', self._mark)}"
            )
        self._mark = self._mark or mark
        return value


def _certain_mark(text: str) -> str | None:
    position = max(text.rfind("."), text.rfind(","))
    if position < 0 or _EITHER_WAY.fullmatch(text):
        return None
    last = text[position]
    return last if text.count(last) == 1 else _OTHER_MARK[last]
