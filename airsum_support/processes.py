"""Start child processes, and see that none outlives its parent.

A child is a fresh interpreter and not a fork of the caller, so it is safe to start from a notebook
or from a script without a ``__main__`` guard. Its standard input is its lifeline. When that closes,
for whatever reason, the child unwinds its stack, which mutes its radios and closes its files.

Only `fork`, `reap` and `Lifeline.is_cut` need POSIX.
"""

import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import IO, NoReturn

import msgspec

from airsum_support import objects
from airsum_support.errors import AirsumError, InputError
from airsum_support.packages import find_clash
from airsum_support.signals import ENDING_SIGNALS, interrupt_main

_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # Without it, a user's torch.cuda.is_available() starts CUDA, which no fork can then use.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}
# glibc would hand each round's arrays back to the kernel, and fault them in again.
_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 26)}
_SIZE_BYTES = 8
_START = """\
from airsum_support.collector import lasting_objects
with lasting_objects():
    from airsum_support.processes import lifeline
    lifeline()
    from {module} import {function} as main
main()
"""


class Ended(AirsumError):
    """A process ended before it answered. The text says how, such as ``signal 9``."""

    def __init__(self, status: int) -> None:
        super().__init__(ending(status))


def ending(status: int) -> str:
    return f"signal {-status}" if status < 0 else f"status {status}"


class Child:
    """A Python process that finds the same modules as this one. Any thread may stop or close it.

    Args:
        main: The ``module:function`` that it runs. That function calls `serve` or `lifeline`.
        grace_s: How long it may take to unwind before it is killed.
    """

    def __init__(self, main: str, grace_s: float) -> None:
        if problem := find_clash():
            raise InputError(problem)
        module, _, function = main.partition(":")
        code = _START.format(module=module, function=function)
        path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        self._grace_s, self._writing = grace_s, threading.Lock()
        self._process = _python(code, _HEAP | os.environ | _ENVIRONMENT | {"PYTHONPATH": path})
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout

    def send(self, message: bytes) -> None:
        """Send a message, and with it the Python objects that it refers to."""
        packed = objects.pack(message)
        with self._writing, suppress(OSError, ValueError):  # it has ended, as `alive` tells
            _write(self._requests, msgspec.json.encode(list(packed)), *packed.values(), message)

    def ask(self, request: bytes) -> bytes:
        """Send a request, and wait for the answer. Raises `Ended` if none comes."""
        self.send(request)
        with suppress(EOFError, ValueError):  # another thread may have closed the pipe
            return _read(self._answers)
        self.close()
        raise Ended(self._process.returncode)

    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        """Cut the lifeline, and do not wait."""
        with self._writing, suppress(OSError):
            self._requests.close()

    def close(self) -> None:
        self.stop()
        try:
            self._process.wait(self._grace_s)
        except subprocess.TimeoutExpired:
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.wait()
        self._answers.close()


def _python(code: str, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-c", code],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,  # Ctrl-C reaches the caller alone, which ends things in order
    )


class Lifeline:
    """A child's end of the pipes to its parent. A user's code can neither read nor write them."""

    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb", buffering=0)
        self.answers = os.fdopen(os.dup(1), "wb")
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    def receive(self) -> bytes | None:
        """Wait for the parent's next message. ``None`` means that the lifeline is cut."""
        try:
            references = msgspec.json.decode(_read(self._requests))
            objects.unpack({reference: _read(self._requests) for reference in references})
            return _read(self._requests)
        except EOFError:
            return None

    def is_cut(self, timeout_s: float | None) -> bool:
        """Wait this long for the lifeline to close. The parent must have nothing more to say."""
        return bool(select.select([self._requests], [], [], timeout_s)[0])


@cache
def lifeline() -> Lifeline:
    return Lifeline()


def serve(handle: Callable[[bytes], bytes]) -> NoReturn:
    """In a child, answer each `Child.ask` in turn, until the lifeline is cut."""
    line, requests = lifeline(), SimpleQueue[bytes | None]()

    def listen() -> None:
        while (request := line.receive()) is not None:
            requests.put(request)
        requests.put(None)

    def answer() -> int:
        with suppress(BrokenPipeError):
            while (request := requests.get()) is not None:
                _write(line.answers, handle(request))
        return 0

    _run_until(listen, answer, None)


def in_fork(work: Callable[[], bytes]) -> bytes:
    """In a child, do some work in a fork, so that neither its traces nor its crash outlast it.

    Where there is no fork, the work is done in this process. Raises `Ended` if the fork crashed.
    """
    if not hasattr(os, "fork"):
        return work()
    with tempfile.TemporaryFile() as result:

        def keep_result() -> int:
            _write(result, work())
            return 0

        pid = fork(keep_result, None)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except SystemExit:  # the fork is unwinding too, and must be done before we are
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGTERM)
                os.waitpid(pid, 0)
            raise
        if status:
            raise Ended(status)
        result.seek(0)
        return _read(result)


def fork(work: Callable[[], int], grace_s: float | None) -> int:
    """In a child, start a fork that shares its memory and its lifeline. Returns the fork's id.

    Args:
        work: What the fork does. It returns the exit status.
        grace_s: How long the fork may take to unwind. With ``None``, `Child.close` decides.
    """
    if pid := os.fork():
        return pid
    lifeline().answers.close()  # or the parent could not tell when the child has died
    _run_until(lambda: lifeline().is_cut(None), work, grace_s)


def reap() -> dict[int, int]:
    """Return the exit status of each fork that has ended, by its id. A signal's is negative."""
    ended = {}
    with suppress(ChildProcessError):
        while (result := os.waitpid(-1, os.WNOHANG))[0]:
            ended[result[0]] = os.waitstatus_to_exitcode(result[1])
    return ended


def _run_until(
    wait: Callable[[], object], work: Callable[[], int], grace_s: float | None
) -> NoReturn:
    """Do the work and exit. A signal, or the return of ``wait``, unwinds the work first."""
    cut = threading.Event()

    def leave(number: int, _: object) -> None:
        for other in ENDING_SIGNALS:  # a second signal must not interrupt the muting
            signal.signal(other, signal.SIG_IGN)
        sys.exit(0 if cut.is_set() else 128 + number)

    def watch() -> None:
        wait()
        cut.set()
        interrupt_main(signal.SIGTERM)
        if grace_s is not None:
            time.sleep(grace_s)
            os._exit(1)

    status = 1
    try:
        for number in ENDING_SIGNALS:
            signal.signal(number, leave)
        threading.Thread(target=watch, daemon=True).start()
        status = work()
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)  # taking torch apart would only make the parent wait


def _write(pipe: IO[bytes], *messages: bytes) -> None:
    for message in messages:
        pipe.write(len(message).to_bytes(_SIZE_BYTES))
        pipe.write(message)
    pipe.flush()


def _read(pipe: IO[bytes]) -> bytes:
    def take(size: int) -> bytes:
        parts = []
        while size:
            parts.append(pipe.read(min(size, 1 << 20)))
            if not parts[-1]:
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)

    return take(int.from_bytes(take(_SIZE_BYTES)))
