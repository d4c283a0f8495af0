"""Reads and writes files so that nothing is lost."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from neutron_migrate.documents.kinds import kind_by_name
from neutron_migrate.model.diagnostics import Code, FileError

_MEGABYTE = 1_000_000
SIZE_LIMIT = 10 * _MEGABYTE
# A notebook's outputs make it large, but they are never parsed as code.
NOTEBOOK_SIZE_LIMIT = 200 * _MEGABYTE


def _size_limit(path: str) -> int:
    return NOTEBOOK_SIZE_LIMIT if kind_by_name(path) == "notebook" else SIZE_LIMIT


def check_size(size: int, path: str) -> None:
    if size > SIZE_LIMIT and size > (limit := _size_limit(path)):
        raise FileError(Code.TOO_LARGE, f"the file is over the limit of {limit // _MEGABYTE} MB")


def read_stream(stream: BinaryIO, name: str) -> bytes:
    data = stream.read(_size_limit(name) + 1)
    check_size(len(data), name)
    return data


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[BinaryIO, int]]:
    """The file, and its size."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            message = "this is neither a regular file nor a folder that can be listed"
            raise FileError(Code.UNREADABLE, message)
        with open(path, "rb", buffering=0) as file:
            yield file, status.st_size
    except OSError as error:
        raise FileError(Code.UNREADABLE, f"cannot read: {error.strerror}") from error


def read_file(path: str) -> bytes:
    with opened(path) as (file, size):
        check_size(size, path)
        return file.read()


def replace_file(path: str, old: bytes, new: bytes) -> None:
    """Swap the content by a rename, keeping the mode, the owner and any link to the file."""
    target = os.path.realpath(path)
    # Named before it is made, so that no signal can come between making it and guarding it.
    temporary = os.path.join(os.path.dirname(target), f".neutron-migrate-{os.urandom(8).hex()}.tmp")
    try:
        status = os.stat(target)
        try:
            with open(
                temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)
            ) as file:
                file.write(new)
                file.flush()
                os.fsync(file.fileno())
            # Only some users may give a file away, and Windows has no chown.
            with contextlib.suppress(PermissionError, AttributeError):
                os.chown(temporary, status.st_uid, status.st_gid)
            os.chmod(temporary, stat.S_IMODE(status.st_mode))
            if read_file(target) != old:
                raise FileError(Code.UNWRITABLE, "the file changed while it was being migrated")
            os.replace(temporary, target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)
    except OSError as error:
        raise FileError(Code.UNWRITABLE, f"cannot write: {error.strerror}") from error
