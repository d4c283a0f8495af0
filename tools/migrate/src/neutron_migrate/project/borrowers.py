"""Finds files that reach an old function through another module of the same project.

That module must keep the name. Patterns are enough here: a false match only keeps an import,
and says so.
"""

import re
from collections import defaultdict
from pathlib import Path

from neutron_migrate.model import api

_FUNCTION = "|".join(api.SUCCESSORS)
_FUNCTION_NAME = re.compile(rf"\b(?:{_FUNCTION})\b")
_NAMES = r"\((?:#[^\n]*\n|[^)#])*\)|(?:\\\r?\n|[^\r\n])*"
_FROM_IMPORT = re.compile(rf"from\s+([\w.]+)\s+import\s*({_NAMES})")
_ATTRIBUTE = re.compile(rf"""(["']?)(?<![\w.])([\w.]+)\.({_FUNCTION})\b(\s*=(?!=))?""")
_NAMED_ATTRIBUTE = re.compile(rf"""\(\s*([\w.]+)\s*,\s*\\?["']({_FUNCTION})\b""")
_ALIAS = re.compile(r"(?<![\w.])([\w.]+)[ \t]+as[ \t]+(\w+)")

_Borrowings = defaultdict[tuple[str, ...], set[str]]


class Borrowers:
    def __init__(self) -> None:
        self._imported: _Borrowings = defaultdict(set)
        self._patched: _Borrowings = defaultdict(set)

    def read(self, path: str, data: bytes) -> None:
        if b"to_quantized_e" not in data:
            return
        text = data.decode("latin-1")
        imports = _FROM_IMPORT.findall(text)
        named = {name for _, names in imports for name in _FUNCTION_NAME.findall(names)}
        starred = set(_FUNCTION_NAME.findall(text)) - named
        for module, names in imports:
            if functions := starred if names.startswith("*") else _FUNCTION_NAME.findall(names):
                self._imported[_parts(module, path)].update(functions)
        if not re.search(r"""[."']to_quantized_e""", text):
            return
        aliases = {alias: module for module, alias in _ALIAS.findall(text)}
        for quote, module, function, assignment in _ATTRIBUTE.findall(text):
            table = self._patched if quote or assignment else self._imported
            table[_parts(aliases.get(module, module), path)].add(function)
        for module, function in _NAMED_ATTRIBUTE.findall(text):
            self._patched[_parts(aliases.get(module, module), path)].add(function)

    def imported_from(self, path: str) -> frozenset[str]:
        return _lookup(self._imported, path)

    def patched_in(self, path: str) -> frozenset[str]:
        return _lookup(self._patched, path)


def _parts(module: str, importer: str) -> tuple[str, ...]:
    name = module.lstrip(".")
    level = len(module) - len(name)
    package = Path(importer).resolve().parts[:-level] if level else ()
    return (*package, *filter(None, name.split(".")))


def _lookup(table: _Borrowings, path: str) -> frozenset[str]:
    """The import root is unknown, so any tail of the path may be the module's name."""
    parts = Path(path).resolve().with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    return frozenset().union(*(table.get(parts[start:], ()) for start in range(len(parts))))
