"""Reads and writes files so that nothing is lost."""

import contextlib
import os
import stat
import tempfile
from typing import BinaryIO

from neutron_migrate.model.diagnostics import Code, FileError
from neutron_migrate.project.discovery import kind_of

_MEGABYTE = 1_000_000
# A notebook's outputs make it large, but they are never parsed as code.
SIZE_LIMITS = {"python": 10 * _MEGABYTE, "markdown": 10 * _MEGABYTE, "notebook": 200 * _MEGABYTE}


def _check_size(size: int, path: str) -> None:
    limit = SIZE_LIMITS[kind_of(path)]
    if size > limit:
        raise FileError(Code.TOO_LARGE, f"the file is over the limit of {limit // _MEGABYTE} MB")


def read_stream(stream: BinaryIO, name: str) -> bytes:
    data = stream.read(SIZE_LIMITS[kind_of(name)] + 1)
    _check_size(len(data), name)
    return data


def read_file(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            message = "this is neither a regular file nor a folder that can be listed"
            raise FileError(Code.UNREADABLE, message)
        _check_size(status.st_size, path)
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise FileError(Code.UNREADABLE, f"cannot read: {error.strerror}") from error


def replace_file(path: str, old: bytes, new: bytes) -> None:
    """Swap the content by a rename, keeping the mode, the owner and any link to the file."""
    target = os.path.realpath(path)
    try:
        status = os.stat(target)
        handle, temporary = tempfile.mkstemp(".tmp", ".neutron-migrate-", os.path.dirname(target))
        try:
            with open(handle, "wb") as file:
                file.write(new)
                file.flush()
                os.fsync(handle)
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
