"""Keeps a file sorted and formatted, if by the project's own ruff settings it was before.

Our layout is ruff's for the call itself. How the statement around it breaks, and where the
project's settings put an import, only ruff knows.
"""

import json
import os
import subprocess
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

from neutron_migrate.documents.notebook import code_cells, with_code_cells
from neutron_migrate.project.settings import line_lengths
from neutron_migrate.project.survey import File
from neutron_migrate.text.encoding import Decoded


@dataclass(frozen=True)
class _Tool:
    kinds: tuple[str, ...]
    check: tuple[str, ...]
    fix: tuple[str, ...]


_SORT = ("check", "--select=I001", "--fixable=I001")
_TOOLS = (
    _Tool(("python", "notebook"), (*_SORT, "--no-fix", "--no-fix-only"), (*_SORT, "--fix-only")),
    _Tool(("python", "notebook", "markdown"), ("format", "--check"), ("format",)),
)


def tidied(migrated: Mapping[File, bytes]) -> dict[File, bytes]:
    texts = dict(migrated)
    program = find_ruff_bin()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for tool in _TOOLS:
            files = [file for file in texts if file.kind in tool.kinds]
            failing = _failing(program, tool, files) if len(files) > 1 else ()
            files = [file for file in files if file.real_path not in failing]
            results = pool.map(partial(_tidied, program, tool), files, [texts[f] for f in files])
            texts |= zip(files, list(results), strict=True)
    return texts


def _tidied(program: str, tool: _Tool, file: File, new: bytes) -> bytes:
    def fixed(data: bytes) -> bytes | None:
        """None if ruff refuses the file or the settings."""
        stem, suffix = os.path.splitext(file.real_path)  # ruff takes .IPYNB for Python.
        arguments = [*tool.fix, *_settings(file), f"--stdin-filename={stem}{suffix.lower()}", "-"]
        result = _run(program, arguments, data)
        if result.returncode or not result.stdout:
            return None
        return _with_cells_of(result.stdout, data) if file.kind == "notebook" else result.stdout

    result = fixed(new)
    return result if result and result != new and fixed(file.data) == file.data else new


def _failing(program: str, tool: _Tool, files: Sequence[File]) -> Collection[str]:
    """Files that need no process of their own, since one look at all shows that they fail now."""
    paths = [file.real_path for file in files if not _settings(file)]
    try:
        result = _run(program, [*tool.check, "--output-format=json", *paths]) if paths else None
        return {found["filename"] for found in json.loads(result.stdout)} if result else ()
    except (OSError, ValueError):
        return ()  # Too many paths for one command, or settings that ruff refuses.


def _settings(file: File) -> list[str]:
    lengths = line_lengths(Path(file.real_path).parent)
    return [f"--config=line-length={lengths.black}"] if lengths.black and not lengths.ruff else []


def _run(
    program: str, arguments: Sequence[str], data: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    command = [program, *arguments, "--no-cache", "--force-exclude", "--quiet"]
    return subprocess.run(command, input=data, capture_output=True, check=False)


def _with_cells_of(tidy: bytes, notebook: bytes) -> bytes:
    """ruff spells the whole notebook anew, so only its code is taken."""
    decoded = Decoded.read(notebook, is_python=False)
    old, new = code_cells(decoded.text), code_cells(Decoded.read(tidy, is_python=False).text)
    changed = {index: source for index, source in new.items() if source != old[index]}
    return decoded.encode(with_code_cells(decoded.text, changed))
