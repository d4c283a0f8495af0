"""Turns a request to stop into an exception, so that temporary files are removed on the way out."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_REQUESTS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def _stop(number: int, _: FrameType | None) -> None:
    raise Stopped(number)


@contextlib.contextmanager
def stopping_cleanly() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    # One that is ignored, as under nohup, stays so.
    numbers = [n for n in _REQUESTS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, _stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def leave_signals_to_parent() -> None:
    """For a worker, which writes no files."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in _REQUESTS:
        if signal.getsignal(number) is _stop:
            signal.signal(number, signal.SIG_DFL)
