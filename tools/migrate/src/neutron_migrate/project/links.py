"""Reads which modules a file imports or runs.

Patterns are enough, and they work on any file: a false match only keeps an import, and says so.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from neutron_migrate.documents.notebook import code_cells
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import FileError
from neutron_migrate.project.survey import File
from neutron_migrate.text.encoding import Decoded, contains

Module = tuple[str, ...]
"""The last parts of a module's path. The import root is unknown, so any tail may be its name."""

_NAMES = r"\((?:#[^\n]*\n|[^)#])*\)|[^\r\n#;\\]*(?:\\\r?\n[^\r\n#;\\]*)*"
_FROM_IMPORT = re.compile(rf"from[ \t]+([\w.]+)[\s\\]+import\b[ \t\\]*({_NAMES})")
_IMPORT = re.compile(r"import[ \t]+([\w. \t,]+)")
_IMPORTED_NAME = re.compile(r"([\w.]+|\*)(?:\s+as\s+(\w+))?")
_COMMENT = re.compile(r"#.*")
# What takes in a whole file, by its path or by its module's name.
_LOADING_LINE = re.compile(r"(?:%run\b|%load\b|include(?:\}|::)|--8<--)(.*)")
_LOADING_CALL = re.compile(
    r"(?:run_line_magic|run_path|run_module|exec|import_module|importorskip|__import__"
    r"|spec_from_file_location|pytest_plugins *= *)[(\[](\s*(?:.*[(\[,]\s*\n)*.*)"
)
_STRING = re.compile(r"""["']([^"'\n]*)["']""")
# Two patterns, because one that begins with a literal is searched many times faster.
_IMPORT_PARTS = (
    re.compile(rb"from[ \t]+[\w.]+"),
    re.compile(rf"import[ \t]*(?:{_NAMES})".encode()),
)
_LOADS_BY_IMPORT = re.compile(rb"import(?:lib|orskip|_)|runpy|run_path|run_module|spec_from_file")
_LOADS_WITHOUT_IMPORT = (b"exec(", b"pytest_plugins", b"run_line_magic")
_ONLY_WORDS = bytes(b if b > 127 or chr(b).isalnum() or chr(b) in "_-" else 32 for b in range(256))
# Reversed: `module.` with a quote before it, if any, and `(module, "`.
_ATTRIBUTE_OF = re.compile(r"""\.(?P<module>[\w.]+)(?P<quote>["']?)""")
_NAMED_AFTER = re.compile(r"""["']\s*,\s*(?P<module>[\w.]+)\s*\(""")
_PATH = re.compile(r"[\w./\\-]+")
_SUFFIX = re.compile(r"\.(?:py|ipynb|ipy|md|rst)$")


@dataclass(frozen=True)
class Links:
    text: str
    modules: dict[str, set[Module]]
    """What each imported name would be if it is a module."""
    names: dict[str, set[Module]]
    """Where each name is imported from. `*` is among them."""
    loaded: set[Module]
    """Those that are run or imported by a string, and so lend all their names."""

    @cached_property
    def by_stem(self) -> dict[str, set[Module]]:
        """All modules by their last part, with the packages that are imported on the way."""
        found: dict[str, set[Module]] = {}
        for module in self.loaded.union(*self.modules.values(), *self.names.values()):
            for end, stem in enumerate(module, 1):
                found.setdefault(stem, set()).add(module[:end])
        return found


def read_links(file: File) -> Links:
    text = _code_of(file)
    links = Links(text, {}, {}, set(_loaded(text, file.real_path)))
    for source, names in _FROM_IMPORT.findall(text):
        module = _module_named(source, file.real_path)
        for name, alias in _IMPORTED_NAME.findall(_COMMENT.sub("", names)):
            links.names.setdefault(name, set()).add(module)
            links.modules.setdefault(alias or name, set()).add((*module, name))
    for names in _IMPORT.findall(_FROM_IMPORT.sub("", text)):
        for name, alias in _IMPORTED_NAME.findall(names):
            links.modules.setdefault(alias or name, set()).add(tuple(name.split(".")))
    return links


def sources_of(name: str, links: Links, path: str) -> Iterator[tuple[Module, bool]]:
    """The modules that a file may take `name` from, each with whether it mocks it there."""
    yield from ((module, False) for module in links.names.get(name, ()))
    # A star may shadow any other import. If that is of the old API too, it does not matter.
    is_own = name in links.modules and all(map(is_old_api, links.modules[name]))
    for match in re.finditer(rf"{re.escape(name)}\b(\s*=(?!=))?", links.text):
        before = links.text[max(match.start() - 200, 0) : match.start()]
        if before[-1:].isalnum() or before.endswith("_"):
            continue
        if not is_own:
            yield from ((module, False) for module in links.loaded)
        # Backwards, since these patterns end at the name.
        if owner := _ATTRIBUTE_OF.match(before[::-1]):
            is_patch = bool(owner["quote"] or match[1])
        elif owner := _NAMED_AFTER.match(before[::-1]):
            is_patch = not before.removesuffix(owner[0][::-1]).endswith(("getattr", "hasattr"))
        else:
            if not is_own:
                yield from ((module, False) for module in links.names.get("*", ()))
            continue
        first, *rest = owner["module"][::-1].split(".")
        yield _module_named(owner["module"][::-1], path), is_patch
        yield from (((*module, *rest), is_patch) for module in links.modules.get(first, ()))


def is_old_api(imported: Module) -> bool:
    return any(".".join(module) in api.OLD_MODULES for module in (imported, imported[:-1]))


def defines(name: str, links: Links) -> bool:
    """Whether the file seems to bind the name by anything but an import."""
    word = re.escape(name)
    binding = rf"\b(?:def|class)[ \t]+{word}\b|^[ \t]*{word}[ \t]*(?::.*)?=(?!=)"
    return re.search(binding, links.text, re.MULTILINE) is not None


def import_words(file: File) -> set[bytes]:
    """Among them are the names of all modules that the file links to. This is much quicker."""
    data = _code_of(file).encode(errors="replace")
    text = b"\n".join(part for pattern in _IMPORT_PARTS for part in pattern.findall(data))
    may_load = (
        file.kind != "python"
        or _LOADS_BY_IMPORT.search(text)
        or any(contains(data, w) for w in _LOADS_WITHOUT_IMPORT)
    )
    return set((data if may_load else text).translate(_ONLY_WORDS).split())


def _module_named(dotted: str, importer: str) -> Module:
    name = dotted.lstrip(".")
    level = len(dotted) - len(name)
    package = PurePath(importer).parts[:-level] if level else ()
    return (*package, *filter(None, name.split(".")))


def _loaded(text: str, importer: str) -> Iterator[Module]:
    strings = (string for call in _LOADING_CALL.findall(text) for string in _STRING.findall(call))
    for arguments in (*_LOADING_LINE.findall(text), *strings):
        for path in _PATH.findall(arguments):
            name = _SUFFIX.sub("", path)
            if module := tuple(filter(None, re.split(r"[./\\]+", name))):
                yield module
            yield PurePath(os.path.normpath(os.path.join(importer, "..", name))).parts


def _code_of(file: File) -> str:
    try:
        text = Decoded.read(file.data, is_python=False).text
        return "\n".join(code_cells(text).values()) if file.kind == "notebook" else text
    except FileError:
        return ""  # It cannot run either.
