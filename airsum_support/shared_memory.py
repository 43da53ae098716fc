"""Large arrays go between the processes of one host through memory, and not through a socket.

A block is one of Linux's anonymous files, so it has no name in any folder, and is gone when its
users end in any way. Wherever a process cannot open it, such as on another host or system, the
caller sends the array through its socket.
"""

import math
import mmap
import os
import secrets
import weakref
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

WORTH_A_BLOCK_BYTES = 1 << 20
"""A smaller array is through the socket sooner than a block can be opened."""
_MOST_SPARE = 2
_MOST_MAPPED = 8
"""The emulated air holds on to half a second of bursts, which is about five."""


class Ticket(msgspec.Struct, frozen=True):
    """How another process finds a block. ``name`` is random, and proves that it is that block."""

    process: int
    descriptor: int
    name: str


class Block:
    """Others can open it for as long as this object lives."""

    def __init__(self, size_bytes: int) -> None:
        if not hasattr(os, "memfd_create"):
            raise OSError("only Linux has anonymous files")
        name = f"airsum-{secrets.token_hex(16)}"
        descriptor = os.memfd_create(name)
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, size_bytes)
        self.ticket = Ticket(os.getpid(), descriptor, name)


def publish(array: NDArray[Any]) -> Block:
    """Return a block with a copy of the array, which never changes. It may raise ``OSError``."""
    block = Block(array.nbytes)
    with os.fdopen(block.ticket.descriptor, "wb", closefd=False) as file:
        file.write(np.ascontiguousarray(array).data)
    return block


def read_published(ticket: Ticket, shape: tuple[int, ...]) -> NDArray[np.float32] | None:
    """Return a published array, whose changes stay in this process, or ``None`` if it is gone."""
    return _as_array(_mapped(ticket, mmap.ACCESS_COPY), np.float32, shape)


class Lender:
    """It lends blocks for another process to fill, and each again once nobody holds its array."""

    def __init__(self) -> None:
        self._spare: deque[tuple[Block, mmap.mmap]] = deque(maxlen=_MOST_SPARE)
        self._lent: tuple[Block, mmap.mmap, tuple[int, int]] | None = None

    def lend(self, shape: tuple[int, int]) -> Ticket | None:
        """Return a block for complex64 of this shape, or ``None`` if this system has none."""
        size_bytes, self._lent = 8 * math.prod(shape), None
        with suppress(OSError):
            block, memory = self._spare.pop() if self._spare else (None, None)
            if block is None or memory is None or len(memory) < size_bytes:
                block = Block(2 * size_bytes)  # pages that are never written cost nothing
                memory = mmap.mmap(block.ticket.descriptor, 0)
            self._lent = block, memory, shape
            return block.ticket
        return None

    def filled(self) -> NDArray[np.complex64]:
        """Return what was written into the block that was lent last."""
        if self._lent is None:
            raise LookupError("no block is lent")
        (block, memory, shape), self._lent = self._lent, None
        samples = np.frombuffer(memory, np.complex64, math.prod(shape))
        weakref.finalize(samples, self._spare.append, (block, memory)).atexit = False
        return samples.reshape(shape)


class Borrower:
    """It keeps the blocks mapped, since mapping one anew costs a fault on every page."""

    def __init__(self) -> None:
        self._kept: dict[str, mmap.mmap] = {}

    def open(self, ticket: Ticket, shape: tuple[int, int]) -> NDArray[np.complex64] | None:
        """Return a lent block to fill, or ``None`` if the ticket does not lead to it from here."""
        if memory := self._kept.pop(ticket.name, None) or _mapped(ticket, mmap.ACCESS_WRITE):
            self._kept = dict([*self._kept.items(), (ticket.name, memory)][-_MOST_MAPPED:])
        return _as_array(memory, np.complex64, shape)


def _mapped(ticket: Ticket, access: int) -> mmap.mmap | None:
    path, name = Path(f"/proc/{ticket.process}/fd/{ticket.descriptor}"), f"/memfd:{ticket.name}"
    with suppress(OSError):
        if str(path.readlink()) == f"{name} (deleted)":
            with path.open("r+b") as file:
                # Its owner may have closed it meanwhile, and given the number to another file.
                if str(Path(f"/proc/self/fd/{file.fileno()}").readlink()) == f"{name} (deleted)":
                    return mmap.mmap(file.fileno(), 0, access=access)
    return None


def _as_array(memory: mmap.mmap | None, kind: type, shape: tuple[int, ...]) -> NDArray[Any] | None:
    return np.frombuffer(memory, kind, math.prod(shape)).reshape(shape) if memory else None
