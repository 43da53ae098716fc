"""Long bursts go from a device to the server on the same host through memory, not the socket.

The server lends a block, and the device writes into it. A block is one of Linux's anonymous files,
so it has no name in any folder, and is gone when the server ends in any way. Wherever the device
cannot open it, such as on another host or system, the burst goes through the socket.
"""

import mmap
import os
import secrets
import weakref
from collections import deque
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from dsp.arrays import Complex

WORTH_A_BLOCK = 1 << 17
"""In samples. A shorter burst is through the socket sooner than a block can be asked for."""
MOST_RADIOS = 32
"""More radios than this use the socket, because each block takes two of the open files."""
_MOST_SPARE = 2
_MOST_MAPPED = 8
"""The air holds on to half a second of bursts, which is about five."""


class Ticket(msgspec.Struct, frozen=True):
    """How another process finds a block. ``name`` is random, and proves that it is that block."""

    process: int
    descriptor: int
    name: str


class _Block:
    def __init__(self, size_bytes: int) -> None:
        name = f"airsum-{secrets.token_hex(16)}"
        descriptor = os.memfd_create(name)
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, size_bytes)
        self.memory = mmap.mmap(descriptor, size_bytes)
        self.ticket = Ticket(os.getpid(), descriptor, name)


class Blocks:
    """The server's side, for one transmitter. A block is lent again once nobody holds its burst."""

    def __init__(self) -> None:
        self._spare: deque[_Block] = deque(maxlen=_MOST_SPARE)
        self._lent: tuple[_Block, tuple[int, int]] | None = None

    def lend(self, shape: tuple[int, int]) -> Ticket | None:
        """A block for a burst of this shape, or ``None`` if this system cannot give one."""
        size_bytes, self._lent = 8 * shape[0] * shape[1], None
        with suppress(OSError, AttributeError):  # only Linux has memfd_create
            block = self._spare.pop() if self._spare else None
            if block is None or len(block.memory) < size_bytes:
                block = _Block(2 * size_bytes)  # pages that are never written cost nothing
            self._lent = block, shape
            return block.ticket
        return None

    def burst(self) -> Complex:
        """What was written into the block that was lent last."""
        if self._lent is None:
            raise LookupError("a burst came without samples")
        (block, shape), self._lent = self._lent, None
        samples = np.frombuffer(block.memory, np.complex64, shape[0] * shape[1])
        weakref.finalize(samples, self._spare.append, block).atexit = False
        return samples.reshape(shape)


class Mappings:
    """The device's side. Blocks stay mapped, since mapping one anew costs a fault on every page."""

    def __init__(self) -> None:
        self._mapped: dict[str, mmap.mmap] = {}

    def open(self, ticket: Ticket, shape: tuple[int, int]) -> Complex | None:
        """Return the block as an array, or ``None`` if the ticket does not lead to it from here."""
        path = Path(f"/proc/{ticket.process}/fd/{ticket.descriptor}")
        if (memory := self._mapped.pop(ticket.name, None)) is None:
            try:
                if str(path.readlink()) != f"/memfd:{ticket.name} (deleted)":
                    return None
                with path.open("r+b") as block:
                    memory = mmap.mmap(block.fileno(), 0)
            except OSError:
                return None
        self._mapped = dict([*self._mapped.items(), (ticket.name, memory)][-_MOST_MAPPED:])
        return np.frombuffer(memory, np.complex64, shape[0] * shape[1]).reshape(shape)
