"""Writes files so that a reader finds the old content or the new, never a part."""

import contextlib
import contextvars
import hashlib
import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from neutron_recipes.errors import NeutronError, WriteError

# By default these end the process at once, with no clean-up. Windows has no SIGHUP.
_FATAL_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Draft(NamedTuple):
    name: str
    target: Path
    new: Path
    old: Path
    update: Callable[[bytes | None], bytes] | None


class _Pending(NamedTuple):
    drafts: list[_Draft]
    new_folders: list[Path]


class _Stopped(BaseException):
    """Unwinds the stack for a fatal signal."""


_pending: contextvars.ContextVar[_Pending | None] = contextvars.ContextVar("pending", default=None)


@contextlib.contextmanager
def replacing(
    path: str | os.PathLike[str], update: Callable[[bytes | None], bytes] | None = None
) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    # Not from `tempfile`, whose files only their owner can read.
    new, old = (target.parent / f".{uuid.uuid4().hex}.tmp" for _ in range(2))
    draft = _Draft(os.fspath(path), target, new, old, update)
    with together() as pending, _naming_failure(draft):
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        try:
            yield new
            pending.drafts.append(draft)
        except BaseException:
            _remove([draft])
            raise


def updating(path: str | os.PathLike[str], update: Callable[[bytes | None], bytes]) -> None:
    """`update` gives the new content for the old, when no other writer can come between."""
    with replacing(path, update):
        pass


@contextlib.contextmanager
def together() -> Iterator[_Pending]:
    """Make every `replacing` in the block take effect at its end: all of them, or none.

    Writers to one folder take turns at that, so that its files always come from one of them.
    """
    if (outer := _pending.get()) is not None:
        yield outer
        return
    pending = _Pending([], [])
    with _unwinding_on_fatal_signals():
        token = _pending.set(pending)
        try:
            yield pending
            with _turn_at({draft.target.parent for draft in pending.drafts}):
                for draft in pending.drafts:
                    if draft.update:
                        with _naming_failure(draft):
                            old = draft.target.read_bytes() if draft.target.exists() else None
                            draft.new.write_bytes(draft.update(old))
                with _signals_held():
                    _put_in_place(pending.drafts)
        finally:
            with _signals_held():
                _pending.reset(token)
                _remove(pending.drafts)
                for folder in pending.new_folders:
                    with contextlib.suppress(OSError):
                        folder.rmdir()


@contextlib.contextmanager
def filling(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Like `together`, for files in one folder. One that it had to make never stays empty."""
    folder = Path(path)
    with together() as pending:
        try:
            pending.new_folders[:0] = [
                each for each in (folder, *folder.parents) if not each.exists()
            ]
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WriteError(f"Cannot make {os.fspath(path)}: {error.strerror}.") from error
        yield folder


@contextlib.contextmanager
def _turn_at(folders: Iterable[Path]) -> Iterator[None]:
    with contextlib.ExitStack() as locks:
        # In one order for all, so that no two wait for each other.
        for folder in sorted(folders):
            try:
                locks.enter_context(_lock_on(folder))
            except OSError:
                # Windows and NFS lock only files.
                digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
                file = Path(tempfile.gettempdir(), f"neutron-{digest}.lock")
                locks.enter_context(FileLock(file, mode=0o666))
        yield


@contextlib.contextmanager
def _lock_on(folder: Path) -> Iterator[None]:
    """This leaves no file behind, and holds across users and containers."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing would not do, if another thread has forked meanwhile.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def _put_in_place(drafts: list[_Draft]) -> None:
    with contextlib.ExitStack() as undo:
        for draft in drafts:
            with _naming_failure(draft):
                # Nothing can fail after the last rename, so its old file is not needed.
                is_kept = draft is not drafts[-1] and draft.target.exists()
                if is_kept:
                    shutil.copy2(draft.target, draft.old)
                draft.new.replace(draft.target)
            if is_kept:
                undo.callback(draft.old.replace, draft.target)
            elif draft is not drafts[-1]:
                undo.callback(draft.target.unlink)
        undo.pop_all()


def _remove(drafts: list[_Draft]) -> None:
    for draft in drafts:
        for path in (draft.new, draft.old):
            with contextlib.suppress(OSError):
                path.unlink()


@contextlib.contextmanager
def _naming_failure(draft: _Draft) -> Iterator[None]:
    try:
        yield
    except NeutronError:
        raise
    except OSError as error:
        raise WriteError(f"Cannot write {draft.name}: {error.strerror or error}.") from error


@contextlib.contextmanager
def _unwinding_on_fatal_signals() -> Iterator[None]:
    """Clean up first, and then let the signal end the process as it would have."""

    def stop(number: int, frame: object) -> None:
        raise _Stopped(number)

    unhandled = [each for each in _FATAL_SIGNALS if signal.getsignal(each) is signal.SIG_DFL]
    try:
        with _handling(unhandled, stop):
            yield
    except _Stopped as stopped:
        signal.raise_signal(stopped.args[0])
        raise


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    arrived: list[int] = []
    try:
        with _handling([signal.SIGINT, *_FATAL_SIGNALS], lambda number, _: arrived.append(number)):
            yield
    finally:
        for number in arrived:
            signal.raise_signal(number)


@contextlib.contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        # Only the main thread may set handlers, and one that was set from C cannot be put back.
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) is not None:
                    undo.callback(signal.signal, number, signal.signal(number, handler))
        yield
