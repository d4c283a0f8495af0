"""What both commands do around their work: from arguments to an exit status."""

import contextlib
import importlib
import re
import signal
import threading
import traceback
from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from neutron_export.console import Console

CHECK_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130
TERMINATED = 143
EXIT_STATUSES = "Exit status: 0 on success, 1 if a requested check failed, 2 for bad input."

# The library's messages name its own options.
_FLAGS = {
    "input_spec": "--input-shape",
    "calibration_data": "--calibration",
    "operators_not_to_delegate": "--exclude",
    "get_quantizer_fn": "--quantizer-fn",
}


class Outcome(NamedTuple):
    passed: bool
    summary: str


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a run as Ctrl-C does."""


def run_command(module: str, arguments: Namespace, console: Console) -> int:
    """Call the `run` of `module`, which is imported only now because it imports torch."""
    try:
        with console.importing():
            run = importlib.import_module(module).run
        with _stopping_on_sigterm(), console.working():
            outcome = run(arguments, console)
    except _Terminated:
        console.error("terminated.")
        return TERMINATED
    except KeyboardInterrupt:
        console.error("interrupted.")
        return INTERRUPTED
    # The user's code and ExecuTorch's converter may exit, with any status.
    except (Exception, SystemExit) as error:
        if arguments.verbose:
            traceback.print_exc()
        console.error(_describe(error))
        return BAD_INPUT
    console.result(outcome.summary)
    return 0 if outcome.passed else CHECK_FAILED


@contextlib.contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _Terminated

    with contextlib.ExitStack() as undo:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, stop))
        yield


def _describe(error: BaseException) -> str:
    # By name, because it may be the import of `neutron_recipes` that has failed.
    if not any(kind.__name__ == "NeutronError" for kind in type(error).__mro__):
        # torch's errors go on for pages, with stack traces inside.
        opening = re.split(r"\n\s*\n|\n\s*(?:Traceback|File \")", str(error).strip())[0]
        places = re.findall(r'File "(.+)", line (\d+)', str(error).partition("from user code:")[2])
        place = "".join(f"\n  At {file}:{line}" for file, line in places[-1:])
        return f"{type(error).__name__}: {opening}{place}\nRun with --verbose for the traceback."
    message = str(error)
    flags = [f"{name} is {flag}" for name, flag in _FLAGS.items() if name in message]
    return f"{message} (Here, {', and '.join(flags)}.)" if flags else message
