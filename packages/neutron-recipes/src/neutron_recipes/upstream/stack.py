"""The one walk up the call stack, for what ExecuTorch's standard route does not pass down."""

import inspect
import traceback
from collections.abc import Callable
from types import FrameType


def find_caller(is_wanted: Callable[[str, FrameType], bool]) -> tuple[FrameType, int] | None:
    """The nearest frame that is wanted, given its module's name, and its `stacklevel`."""
    frames = traceback.walk_stack(inspect.currentframe())
    for level, (frame, _) in enumerate(frames):
        if is_wanted(frame.f_globals.get("__name__", ""), frame):
            return frame, level
    return None
