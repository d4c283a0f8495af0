"""Tells what kind of file this is, and whether it is worth parsing."""

import re
from typing import Literal

from neutron_migrate.model import api
from neutron_migrate.model.options import Options
from neutron_migrate.model.spellings import spellings
from neutron_migrate.text.encoding import contains, searchable
from neutron_migrate.text.source import parse

Kind = Literal["python", "notebook", "markdown", "rst", "plain"]
"""Each is the name of a module in this package."""

SUFFIXES: dict[str, Kind] = {
    ".py": "python",
    ".pyi": "python",
    ".pyw": "python",
    ".ipynb": "notebook",
    ".md": "markdown",
    ".markdown": "markdown",
    ".mdx": "markdown",
    ".qmd": "markdown",
    ".rst": "rst",
    ".rest": "rst",
}
_PYTHON_SHEBANG = re.compile(rb"(?:\xef\xbb\xbf)?#![^\r\n]*\b(?:i?python|pypy|uv run|pipx run)")
_LEGACY = api.LEGACY.encode()
_HELPER = f"(?:{'|'.join(api.LEGACY_HELPERS)})"
# What a migration leaves behind. These names have nowhere else to go.
_HELPERS_AT_HOME = re.compile(
    rf"from {api.LEGACY} import "
    rf"(?:{_HELPER}(?:, {_HELPER})*\r?\n|\((?:\s*{_HELPER},)+\s*\))".encode()
)
_THEIR_RECIPES = re.compile(rb"nxp\.recipes|nxp import[\s(\w,\\]+recipes")
_TEST_HELPERS = re.compile(rb"nxp\.tests(?:\.| import[\s(\w,\\]+)(?:dataset_creator|nsys_testing)")
_SPY = re.compile(rf"\w\((?:\s|\\n|[\",])*[\w.]*{api.QUANTIZATION_STEP}\b".encode())
_CHANGED_FIELD = re.compile(rf"\.(?:{'|'.join(api.CONFIG_FIELDS)})\s*\+?=(?!=)".encode())


def kind_by_name(path: str) -> Kind | None:
    return SUFFIXES.get(path[path.rfind(".") :].lower())


def kind_of(path: str, data: bytes, *, is_named: bool = False) -> Kind:
    """A file that is named outright is a script if it reads as one."""
    if kind := kind_by_name(path):
        return kind
    if data.startswith((b"#!", b"\xef\xbb\xbf#!")):
        return "python" if _PYTHON_SHEBANG.match(data) else "plain"
    return "python" if is_named and _parses(data) else "plain"


def _parses(data: bytes) -> bool:
    try:
        parse(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def mentions_old_module(data: bytes, options: Options) -> bool:
    data = searchable(data)
    return any(contains(data, spelling.word.encode()) for spelling in spellings(options))


def must_be_read(data: bytes, options: Options) -> bool:
    """Whether it is a failure if this file cannot be parsed."""
    return mentions_old_module(data, options) or contains(searchable(data), _LEGACY)


def is_relevant(data: bytes, kind: Kind, options: Options) -> bool:
    if kind == "plain":
        return mentions_old_module(data, options)
    data = searchable(data)
    return bool(
        mentions_old_module(data, options)
        or (contains(data, _LEGACY) and _LEGACY in _HELPERS_AT_HOME.sub(b"", data))
        or (contains(data, b"nxp") and _is_relevant_to_the_backend(data))
        or (options.from_their_recipes and _CHANGED_FIELD.search(data))
    )


def _is_relevant_to_the_backend(data: bytes) -> bool:
    return bool(
        _THEIR_RECIPES.search(data)
        or _TEST_HELPERS.search(data)
        or (
            b"NeutronPartitioner" in data
            and (b"NeutronQuantizer" in data or b"to_quantized_e" in data)
        )
        or (api.QUANTIZATION_STEP.encode() in data and _SPY.search(data))
    )
