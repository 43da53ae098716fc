"""A process that does jobs one after another, so that the libraries load only once.

A crash costs one point, and no job leaves a trace for the next. So a job that runs a user's code or
opens radios gets a fork of its own, or a whole new worker where there is no fork.
"""

import os
import threading
import traceback
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import msgspec

from airsum.sweep.job import Job, Outcome, perform
from airsum_support import processes
from airsum_support.collector import lasting_objects
from airsum_support.errors import AirsumError
from airsum_support.processes import Child, Ended

_GRACE_S = 20.0
"""A run needs this long at most to mute its radios and close its folder."""


class Worker:
    """Its process starts with the first job. Another thread may `stop` or `close` it."""

    def __init__(self) -> None:
        self._child: Child | None = None
        self._lock, self._stopped = threading.Lock(), False

    def do(self, job: Job, run_folder: Path) -> Outcome:
        with self._lock:
            if self._stopped:
                return Outcome(error="the sweep was stopped")
            if not (self._child and self._child.alive()):
                self._child = Child(f"{__name__}:serve", _GRACE_S)
            child = self._child
        try:
            answer = child.ask(msgspec.json.encode((job, str(run_folder.absolute()))))
        except Ended as ending:
            return Outcome(error=f"its process ended with {ending}")
        if job.leaves_traces and not hasattr(os, "fork"):
            child.close()
        return msgspec.json.decode(answer, type=Outcome)

    def stop(self) -> None:
        """Tell it to end, without waiting."""
        with self._lock:
            self._stopped = True
        if self._child:
            self._child.stop()

    def close(self) -> None:
        self.stop()
        if self._child:
            self._child.close()


def serve() -> NoReturn:
    processes.serve(_answer)


def _answer(request: bytes) -> bytes:
    job, run_folder = msgspec.json.decode(request, type=tuple[Job, str])

    def work() -> bytes:
        return msgspec.json.encode(_outcome(job, Path(run_folder)))

    if not job.leaves_traces:
        return work()
    _load_for_all_forks(job.kind == "run")
    try:
        return processes.in_fork(work)
    except Ended as ending:
        return msgspec.json.encode(Outcome(error=f"its process ended with {ending}"))


@cache
def _load_for_all_forks(training: bool) -> None:
    with lasting_objects():
        from dsp.rehearsal import rehearse_receiving

        import_module("fl_nodes.fedavg" if training else "fl_nodes.server")
        import_module("fl_nodes.control.remote")
        rehearse_receiving()


def _outcome(job: Job, run_folder: Path) -> Outcome:
    try:
        return perform(job, run_folder)
    except AirsumError as error:
        return Outcome(error=str(error))
    except Exception as error:
        traceback.print_exc()
        return Outcome(error=f"{type(error).__name__}: {error}")
