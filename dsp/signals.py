"""Stretches of samples that lie in many arrays, which one compiled call reads where they are.

A bench has dozens of radios and devices. Copying their samples into one array would cost as much
as the arithmetic, and so would a call from Python for each.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, repeat
from typing import Self

import numpy as np
from numba import carray  # type: ignore[attr-defined]

from dsp import simd
from dsp.arrays import Complex, Int
from dsp.kernels import Rails, inlined, kernel, subroutine
from dsp.simd import WIDTH, load, store

_AT_ONCE = 16
"""A processor fetches ahead in about this many arrays."""


class Signals:
    """Each stretch belongs to a source, and begins at some sample. All else is silence.

    Args:
        stretches: Each is a source, its first sample's number, and the samples. Further rows of
            samples belong to the sources that follow.

    Attributes:
        table: This is what kernels take, and it holds for as long as this object lives. Each
            stretch has a row of its source, its first sample, its length and its address.
    """

    def __init__(self, stretches: Iterable[tuple[int, int, Complex]]) -> None:
        self._held: list[Complex] = []
        rows: list[int] = []
        for source, first, samples in stretches:
            if samples.dtype != np.complex64 or samples.strides[-1] != samples.itemsize:
                samples = np.ascontiguousarray(samples, np.complex64)
            self._held.append(samples)
            address, length, stride = samples.ctypes.data, samples.shape[-1], samples.strides[0]
            for row in range(len(samples) if samples.ndim > 1 else 1):
                rows += source + row, first, length, address + row * stride
        self.table: Int = np.array(rows, np.int64).reshape(-1, 4)

    @classmethod
    def of_rows(cls, blocks: Sequence[Complex], firsts: Iterable[int] | None = None) -> Self:
        """Number the rows of some ``(rows, time)`` arrays as sources. Each array has one start."""
        sources = accumulate(map(len, blocks), initial=0)
        return cls(zip(sources, firsts or repeat(0), blocks, strict=False))


@inlined
def rails_of(table: Int, stretch: int) -> Rails:
    """Return a stretch's own memory."""
    rails: Rails = carray(simd.pointer_to(table[stretch, 3]), 2 * table[stretch, 2])
    return rails


@kernel
def add_sources(table: Int, first: int, count: int, lowest: int, out: Rails, at: int) -> None:
    """Add ``count`` samples from ``first`` on to ``out``, from its sample ``at`` on.

    Its rows are the sources from ``lowest`` up.
    """
    for stretch in range(len(table)):
        source, start, length = table[stretch, 0], table[stretch, 1], table[stretch, 2]
        begin, end = max(first, start), min(first + count, start + length)
        if begin < end and lowest <= source < lowest + len(out):
            part = rails_of(table, stretch)[2 * (begin - start) : 2 * (end - start)]
            row = out[source - lowest, 2 * (at + begin - first) :]
            for rail in range(len(part)):
                row[rail] += part[rail]


@kernel
def add_mixture(table: Int, first: int, count: int, gains: Complex, out: Rails, at: int) -> None:
    """Add ``gains @ sources`` to ``out``, as `add_sources` adds the sources themselves."""
    addresses = np.empty(_AT_ONCE + 1, np.int64)
    weights, held = np.empty((_AT_ONCE + 1, len(gains)), np.complex64), 0
    for stretch in range(len(table)):
        source, start, length = table[stretch, 0], table[stretch, 1], table[stretch, 2]
        begin, end = max(first, start), min(first + count, start + length)
        if begin < end:
            addresses[held] = table[stretch, 3] + 8 * (begin - start)
            for row in range(len(gains)):
                weights[held, row] = gains[row, source]
            if end - begin == count:
                held += 1
            else:  # it begins or ends here, so it goes by itself
                own = slice(held, held + 1)
                _add_products(addresses[own], weights[own], out, at + begin - first, end - begin)
        if held == _AT_ONCE or (held and stretch == len(table) - 1):
            _add_products(addresses[:held], weights[:held], out, at, count)
            held = 0


@subroutine
def _add_products(addresses: Int, weights: Complex, out: Rails, at: int, count: int) -> None:
    whole = 2 * count - 2 * count % WIDTH
    for rail in range(0, whole, WIDTH):
        for row in range(weights.shape[1]):
            place = row * out.shape[1] + 2 * at + rail
            by_real, by_imag = load(out, place), simd.spread(0, 0)
            for n in range(len(addresses)):
                pack = load(carray(simd.pointer_to(addresses[n]), whole), rail)
                by_real = by_real + pack * weights[n, row].real
                by_imag = by_imag + pack * weights[n, row].imag
            store(out, place, by_real + simd.swapped(by_imag) * simd.spread(-1, 1))
    for rail in range(whole, 2 * count, 2):
        for n in range(len(addresses)):
            rails = carray(simd.pointer_to(addresses[n]), 2 * count)
            for row in range(weights.shape[1]):
                product = weights[n, row] * complex(rails[rail], rails[rail + 1])
                out[row, 2 * at + rail] += product.real
                out[row, 2 * at + rail + 1] += product.imag
