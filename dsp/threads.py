"""Spread array work over the cores. Results never depend on how many there are."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Thread, current_thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_NAME = "dsp-worker"
_WORTH_A_THREAD = 1 << 15


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # One per process, because threads do not survive a fork.
    return ThreadPoolExecutor(min(cores(), 16), _NAME)


def self_reliant_thread(target: Callable[[], None], name: str) -> Thread:
    """A daemon thread that never waits for the pool, so that work in the pool may wait for it."""
    return Thread(target=target, name=f"{_NAME}-{name}", daemon=True)


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], samples: int = _WORTH_A_THREAD
) -> list[Result]:
    """``[work(item) for item in items]``. Calls from inside ``work`` stay on their thread.

    Args:
        samples: About how many each item handles. Small items would only fight for the interpreter.
    """
    items = list(items)
    if len(items) < 2 or samples < _WORTH_A_THREAD or current_thread().name.startswith(_NAME):
        return [work(item) for item in items]
    return list(_pool(os.getpid()).map(work, items))
