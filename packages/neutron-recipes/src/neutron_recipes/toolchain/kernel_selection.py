"""Collects and merges the C files in which the compiler lists the kernels that a model needs."""

import contextlib
import contextvars
import logging
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from executorch.exir import EdgeProgramManager

from neutron_recipes.errors import SdkError
from neutron_recipes.toolchain.discovery import load_sdk
from neutron_recipes.upstream.isolation import EXPORT_LOCK
from neutron_recipes.writing import replacing, together, updating

logger = logging.getLogger(__name__)

FILE_NAME = "_kernel_selection.c"
# In a delegate's `meta`: what the compiler wrote for it, by name.
META_KEY = "neutron_kernel_selection"

_PARTITION_FILE = re.compile(r"_kernel_selection_tag\d+\.c")
_is_left_to_caller = contextvars.ContextVar("is_left_to_caller", default=False)


@contextlib.contextmanager
def collecting(files: dict[str, bytes]) -> Iterator[None]:
    """Catch what the compiler writes, which it always puts in the working directory."""
    with tempfile.TemporaryDirectory() as folder, EXPORT_LOCK:
        previous = os.getcwd()
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(previous)
        files.update((file.name, file.read_bytes()) for file in _partition_files(Path(folder)))


@contextlib.contextmanager
def left_to_caller() -> Iterator[None]:
    """Exports in the block do not `publish`, so that the caller can, with its other files."""
    token = _is_left_to_caller.set(True)
    try:
        yield
    finally:
        _is_left_to_caller.reset(token)


def publish(manager: EdgeProgramManager) -> None:
    """Add the program's kernels, if the compiler listed any, to the working directory's file."""
    if _is_left_to_caller.get() or not (files := _files_of(manager)):
        return
    with together():
        _add(list(files.values()), Path(FILE_NAME))
        for name, content in files.items() if _keeps_partition_files() else ():
            with replacing(name) as draft:
                draft.write_bytes(content)


def selection_of(manager: EdgeProgramManager) -> bytes | None:
    """The file for this program alone."""
    files = _files_of(manager)
    return _merged(files.values()) if files else None


def handle_kernel_selection(model_name: str = "") -> None:
    """Merge the compiler's per-partition files in the working directory into one.

    Only for code that runs `NeutronPartitioner` itself: a recipe merges its own files.
    """
    files = _partition_files(Path.cwd())
    if not files:
        raise SdkError(
            f"There is no _kernel_selection_tag*.c file in {Path.cwd()}. The SDK's compiler writes "
            "one for each partition when dump_kernel_selection_code is set."
        )
    _add([file.read_bytes() for file in files], Path(model_name + FILE_NAME))
    if not _keeps_partition_files():
        for file in files:
            file.unlink()


def _files_of(manager: EdgeProgramManager) -> dict[str, bytes]:
    return {
        f"{method if len(manager.methods) > 1 else ''}{name}": content
        for method in sorted(manager.methods)
        for module in manager.exported_program(method).graph_module.modules()
        for name, content in getattr(module, "meta", {}).get(META_KEY, {}).items()
    }


def _partition_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if _PARTITION_FILE.fullmatch(file.name))


def _keeps_partition_files() -> bool:
    return logging.root.isEnabledFor(logging.DEBUG)


def _add(selections: list[bytes], path: Path) -> None:
    """A spare kernel costs flash, but a missing one breaks the model that needs it."""

    def with_ours(earlier: bytes | None) -> bytes:
        own = _merged(selections)
        merged = _merged([*selections, earlier]) if earlier and earlier != own else own
        if merged != own:
            logger.warning(
                "%s also keeps the kernels of earlier exports. If no model needs those any more, "
                "delete it and export again.",
                path,
            )
        return merged

    updating(path, with_ours)


def _merged(selections: Iterable[bytes]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        paths, output = [], Path(folder, FILE_NAME)
        for number, content in enumerate(selections):
            paths.append(Path(folder, f"_kernel_selection_tag{number}.c"))
            paths[-1].write_bytes(content)
        load_sdk().merge_kernel_selection_files(list(map(str, paths)), str(output))
        return output.read_bytes()
