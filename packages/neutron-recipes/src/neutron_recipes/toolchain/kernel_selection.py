"""Collects and merges the C files in which the compiler lists the kernels that a model needs."""

import contextlib
import hashlib
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock

from neutron_recipes.errors import SdkError
from neutron_recipes.toolchain.discovery import load_sdk
from neutron_recipes.upstream.isolation import EXPORT_LOCK
from neutron_recipes.writing import replacing

logger = logging.getLogger(__name__)

_MERGED_NAME = "_kernel_selection.c"
_PARTITION_FILE = re.compile(r"_kernel_selection_tag\d+\.c")

_IMPORTED_AT_NS = time.time_ns()
_own_write_times_ns: dict[Path, int] = {}


class KernelSelection:
    """The files of one export, kept in `scratch` and away from the user's own."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._methods: dict[str, Path] = {}

    @contextlib.contextmanager
    def collect(self, method: str) -> Iterator[None]:
        """Catch what the compiler writes, which it always puts in the working directory."""
        folder = self._methods.setdefault(method, self._scratch / str(len(self._methods)))
        folder.mkdir(exist_ok=True)
        with EXPORT_LOCK:
            previous = os.getcwd()
            os.chdir(folder)
            try:
                yield
            finally:
                os.chdir(previous)

    def publish(self) -> None:
        """Write the merged file to the working directory."""
        files = {
            file.name if len(self._methods) == 1 else f"{method}{file.name}": file
            for method, folder in self._methods.items()
            for file in _partition_files(folder)
        }
        if not files:
            logger.warning("No partition was compiled, so %s was not written.", _MERGED_NAME)
            return
        _merge(list(files.values()), Path(_MERGED_NAME))
        if _keeps_partition_files():
            for name, file in files.items():
                shutil.copyfile(file, name)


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
    _merge(files, Path(model_name + _MERGED_NAME))
    if not _keeps_partition_files():
        for file in files:
            file.unlink()


def _partition_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if _PARTITION_FILE.fullmatch(file.name))


def _keeps_partition_files() -> bool:
    return logging.root.isEnabledFor(logging.DEBUG)


def _merge(files: Sequence[Path], output: Path) -> None:
    output = output.resolve()
    digest = hashlib.sha256(os.fsencode(output)).hexdigest()[:16]
    with (
        FileLock(Path(tempfile.gettempdir(), f"neutron-kernels-{digest}.lock"), mode=0o666),
    ):
        if _written_by_concurrent_process(output):
            # A spare kernel costs flash; a missing one breaks the other process's model.
            files = [*files, output]
        with replacing(output) as draft:
            load_sdk().merge_kernel_selection_files([str(file) for file in files], str(draft))
        _own_write_times_ns[output] = output.stat().st_mtime_ns


def _written_by_concurrent_process(output: Path) -> bool:
    if not output.exists():
        return False
    written = output.stat().st_mtime_ns
    return written >= _IMPORTED_AT_NS and written != _own_write_times_ns.get(output)
