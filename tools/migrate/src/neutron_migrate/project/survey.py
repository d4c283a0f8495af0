"""Reads the files that the search has met, and tells which of them need work."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

from neutron_migrate.documents.kinds import (
    Kind,
    is_relevant,
    kind_by_name,
    kind_of,
    mentions_old_module,
)
from neutron_migrate.model.diagnostics import Code, FileError
from neutron_migrate.model.options import Options
from neutron_migrate.project.discovery import Found, Patterns, discover_projects
from neutron_migrate.project.files import SIZE_LIMIT, check_size, opened, read_file
from neutron_migrate.text.encoding import is_binary

_HEAD = 4096
_KEPT_IN_MEMORY = 1_000_000


@dataclass(frozen=True, eq=False)
class File:
    path: str
    real_path: str
    kind: Kind
    is_relevant: bool
    kept: bytes | None

    @classmethod
    def of(cls, path: str, real_path: str, kind: Kind, data: bytes, options: Options) -> "File":
        relevant = is_relevant(data, kind, options)
        is_kept = relevant or (kind != "plain" and len(data) < _KEPT_IN_MEMORY)
        return cls(path, real_path, kind, relevant, data if is_kept else None)

    @property
    def data(self) -> bytes:
        return read_file(self.path) if self.kept is None else self.kept


@dataclass(frozen=True)
class Project:
    """What surrounds the files of a run."""

    others: list[File]
    links: dict[str, str]


def load(path: str, real_path: str, options: Options, *, is_named: bool) -> File | None:
    """None for a file that is not text, or cannot be read and may well not be."""
    if kind := kind_by_name(path):
        return File.of(path, real_path, kind, read_file(path), options)
    try:
        data = _read_text(path, options, is_named)
    except FileError as error:
        if is_named or error.diagnostic.code is Code.TOO_LARGE or os.path.isdir(path):
            raise
        return None
    if data is None:
        return None
    return File.of(path, real_path, kind_of(path, data, is_named=is_named), data, options)


def load_others(paths: Sequence[str], exclude: Patterns, known: Found, options: Options) -> Project:
    """The rest of the code in the projects that `paths` lie in. Its faults are not this run's."""
    files, found = [], discover_projects(paths, exclude)
    for real_path, path in found.paths.items():
        if real_path not in known.paths and (kind_by_name(path) or not os.path.splitext(path)[1]):
            with contextlib.suppress(FileError):
                files.append(load(path, real_path, options, is_named=False))
    code = [file for file in files if file and file.kind != "plain"]
    return Project(code, known.links | found.links)


def _read_text(path: str, options: Options, is_named: bool) -> bytes | None:
    with opened(path) as (file, size):
        head = file.read(_HEAD)
        if is_binary(head):
            if is_named and _mentions_old_module(head, file, options):
                raise FileError(Code.UNREADABLE, "the file names the old module, but is not text")
            return None
        # A log or a table of any size is searched. It is only too large if there is a find.
        is_script = kind_of(path, head) == "python"
        if size > SIZE_LIMIT and not is_script and not _mentions_old_module(head, file, options):
            return None
        check_size(size, path)
        return head + file.read() if size > len(head) else head


def _mentions_old_module(head: bytes, rest: BinaryIO, options: Options) -> bool:
    chunk = head
    while not mentions_old_module(chunk, options):
        if not (more := rest.read(_KEPT_IN_MEMORY)):
            return False
        # The head has the byte order mark, and the tail may have the start of a name.
        chunk = head[:4] + chunk[-_HEAD:] + more
    return True
