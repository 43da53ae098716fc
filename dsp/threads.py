"""Spread array work over the cores. Results never depend on how many there are."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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
    threads = cores() if samples >= _WORTH_A_THREAD else 1
    return on_threads(lambda _, item: work(item), list(items), threads)


def on_threads(
    work: Callable[[int, Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """``[work(worker, item) for item in items]``, where each worker, from 0, is one thread.

    After an error no further item is begun, and the error of the earliest item is raised.
    """
    threads = min(threads, len(items))
    if threads < 2 or current_thread().name.startswith(_NAME):
        return [work(0, item) for item in items]
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    waiting = deque(enumerate(items))

    def serve(worker: int) -> None:
        with suppress(IndexError):  # another thread has taken the last item
            while not errors:
                position, item = waiting.popleft()
                try:
                    results[position] = work(worker, item)
                except BaseException as error:
                    errors[position] = error

    try:
        list(_pool(os.getpid()).map(serve, range(threads)))
    finally:
        waiting.clear()  # after Ctrl-C, no thread starts on another item
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(items))]
