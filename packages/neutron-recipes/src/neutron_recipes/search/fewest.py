"""Finds the few among many that a result depends on."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def needed(items: Sequence[T], can_drop: Callable[[Sequence[T], list[T]], bool]) -> list[T]:
    """Drop runs of `items` for as long as `can_drop(run, rest)` agrees, and return what is left.

    All of them together are taken to be needed. Each needed one costs a bisection. Taking away
    from all finds those that help only together, which adding one by one would not.
    """
    kept = list(items)

    def drop(run: Sequence[T]) -> bool:
        rest = [each for each in kept if each not in run]
        if is_dropped := can_drop(run, rest):
            kept[:] = rest
        return is_dropped

    def narrow(run: Sequence[T]) -> None:
        if len(run) > 1:
            first, second = run[: len(run) // 2], run[len(run) // 2 :]
            if drop(first):
                narrow(second)
            else:
                narrow(first)
                if not drop(second):
                    narrow(second)

    narrow(items)
    return kept
