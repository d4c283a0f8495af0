"""Bytes to text and back, with the original bytes wherever the text is unchanged."""

import codecs
import io
import tokenize
from collections.abc import Callable
from dataclasses import dataclass
from difflib import SequenceMatcher

import stringzilla  # type: ignore[import-not-found]

from neutron_migrate.model.diagnostics import Code, FileError

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_WIDE_MARKS = tuple(mark for mark, name in _MARKS.items() if name != "utf-8")

# Five times as fast as `in`, which took a third of the time of a check.
contains: Callable[[bytes, bytes], bool] = stringzilla.contains


def _split_mark(data: bytes) -> tuple[bytes, str | None]:
    return next(((m, name) for m, name in _MARKS.items() if data.startswith(m)), (b"", None))


def searchable(data: bytes) -> bytes:
    """Bytes in which ASCII text can be found, without the cost of decoding every file."""
    return data.replace(b"\0", b"") if data.startswith(_WIDE_MARKS) else data


def is_binary(head: bytes) -> bool:
    return b"\0" in head and not head.startswith(_WIDE_MARKS)


@dataclass(frozen=True)
class Decoded:
    text: str
    _mark: bytes
    _data: bytes
    _encoding: str

    @classmethod
    def read(cls, data: bytes, *, is_python: bool) -> "Decoded":
        mark, encoding = _split_mark(data)
        data = data[len(mark) :]
        try:
            encoding = encoding or (_declared_encoding(data) if is_python else "utf-8")
            # Prose in some unknown 8-bit encoding passes through untouched.
            text = data.decode(encoding, "strict" if is_python else "surrogateescape")
        except UnicodeDecodeError as error:
            message = f"the file is not valid {encoding}, and declares no other encoding"
            line = data.count(b"\n", 0, error.start) + 1
            raise FileError(Code.UNREADABLE, message, line) from error
        except (SyntaxError, LookupError) as error:
            raise FileError(Code.UNREADABLE, str(error)) from error
        return cls(text, mark, data, encoding)

    def encode(self, text: str) -> bytes:
        if self._encode(self.text) == self._data:
            return self._mark + self._encode(text)
        # Encodings such as cp932 have two spellings for some characters.
        old = self._data.splitlines(keepends=True)
        new = io.StringIO(text, newline="").readlines()
        matcher = SequenceMatcher(None, [line.decode(self._encoding) for line in old], new)
        pieces = []
        for tag, old_start, old_stop, start, stop in matcher.get_opcodes():
            original = b"".join(old[old_start:old_stop])
            changed = "".join(new[start:stop])
            pieces.append(original if tag == "equal" else self._respell(changed, original))
        return b"".join(pieces)

    def _encode(self, text: str) -> bytes:
        return text.encode(self._encoding, "surrogateescape")

    def _respell(self, text: str, original: bytes) -> bytes:
        decoder = codecs.getincrementaldecoder(self._encoding)()
        spellings = {}
        start = 0
        for end in range(1, len(original) + 1):
            if character := decoder.decode(original[end - 1 : end]):
                spellings[character], start = original[start:end], end
        data = b"".join(spellings.get(character) or self._encode(character) for character in text)
        # With shift states, a character's bytes depend on what stands before it.
        return data if data.decode(self._encoding, "replace") == text else self._encode(text)


def _declared_encoding(data: bytes) -> str:
    # Only the cookie matters here. Bad bytes are reported later, with their line.
    head = (line.decode("ascii", "replace").encode() for line in data.splitlines(True)[:2])
    return tokenize.detect_encoding(lambda: next(head, b""))[0]
