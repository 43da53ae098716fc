"""These compiled loops interpolate a signal and turn its carrier, a segment at a time."""

import math

import numpy as np
from numba import carray  # type: ignore[attr-defined]

from dsp import simd
from dsp.arrays import Complex, Float, Int
from dsp.kernels import ZERO, Rails, brief, cos_and_sin, inlined, kernel, subroutine
from dsp.signals import add_mixture, rails_of
from dsp.simd import WIDTH, load, store

SEGMENT = 64
"""Output samples that share one fractional delay. At 50 ppm it is off by 0.0016 sample at most."""
TAPS = 24
MIDDLE = (SEGMENT - 1) / 2
TILE = 32 * SEGMENT
"""A few rows of this many samples stay in the cache from one step of the work to the next."""
_WINDOW = 2 * (SEGMENT + TAPS - 1)


@brief
def knots(count: int) -> Float:
    """Return the middle of each segment of so many samples, where position and phase are given."""
    middles = np.empty(-(-count // SEGMENT))
    for segment in range(len(middles)):
        middles[segment] = SEGMENT * segment + MIDDLE
    return middles


@subroutine
def carrier_of(cycles: Float, frequency: float) -> Rails:
    """Return the phasors that `interpolate` takes, from the phase at each knot and its slope.

    The first ``2 · SEGMENT`` rails hold the turn within a segment as (cos, cos), and as many hold
    it as (−sin, sin). Each knot's cosine and sine follow.
    """
    rails = np.empty(4 * SEGMENT + 2 * len(cycles), np.float32)
    for at in range(SEGMENT):
        cos, sin = _phasor(frequency * (at - MIDDLE))
        rails[2 * at], rails[2 * at + 1] = cos, cos
        rails[2 * (SEGMENT + at)], rails[2 * (SEGMENT + at) + 1] = -sin, sin
    for at in range(len(cycles)):
        rails[4 * SEGMENT + 2 * at], rails[4 * SEGMENT + 2 * at + 1] = _phasor(cycles[at])
    return rails


@inlined
def _phasor(cycles: float) -> tuple[float, float]:
    cos, sin = cos_and_sin(math.pi * (cycles - np.rint(cycles)))
    return cos * cos - sin * sin, 2 * cos * sin


@subroutine
def interpolate(
    rails: Rails, positions: Float, lag: float, carrier: Rails, bank: Rails, out: Rails
) -> None:
    """Fill a segment of ``out`` for each knot, from ``lag`` before its position in ``rails``."""
    window = np.empty(_WINDOW, np.float32)
    for segment in range(len(positions)):
        start = positions[segment] - lag - MIDDLE
        whole = math.floor(start)
        delay = int((start - whole) * (len(bank) - 1) + 0.5)
        first = 2 * (whole - TAPS // 2 + 1)
        address = np.int64(rails.ctypes.data) + 4 * first
        if first < 0 or first + _WINDOW > len(rails):
            for at in range(_WINDOW):
                window[at] = rails[first + at] if 0 <= first + at < len(rails) else 0
            address = np.int64(window.ctypes.data)
        _segment(carray(simd.pointer_to(address), _WINDOW), bank, delay, carrier, segment, out)


@inlined
def _segment(
    rails: Rails, bank: Rails, delay: int, carrier: Rails, segment: int, out: Rails
) -> None:
    cos, sin = carrier[4 * SEGMENT + 2 * segment], carrier[4 * SEGMENT + 2 * segment + 1]
    for at in range(0, 2 * SEGMENT, 2 * WIDTH):
        early = late = simd.spread(0, 0)
        for phase in range(4):  # taps that lie a register apart share most of their loads
            for step in range(TAPS // 4):
                tap = phase + 4 * step
                weight, place = bank[np.uint64(delay), np.uint64(tap)], at + 2 * tap
                early = early + load(rails, place) * weight
                late = late + load(rails, place + WIDTH) * weight
        for place, pack in (at, early), (at + WIDTH, late):
            pack = pack * load(carrier, place) + simd.swapped(pack) * load(
                carrier, 2 * SEGMENT + place
            )
            pack = pack * cos + simd.swapped(pack) * simd.spread(-sin, sin)
            store(out, 2 * SEGMENT * segment + place, pack)


@kernel
def warp_rows(
    rails: Rails,
    positions: Float,
    lags: Float,
    cycles: Float,
    frequency: float,
    bank: Rails,
    out: Rails,
) -> None:
    """`interpolate` each row with a lag of its own."""
    carrier = carrier_of(cycles, frequency)
    for row in range(len(out)):
        interpolate(rails[row], positions, lags[row], carrier, bank, out[row])


@kernel
def retime(
    table: Int, clocks: Float, first: int, count: int, bank: Rails, out: Rails, at: int
) -> None:
    """Read each stretch on a clock of its own, into its row of ``out`` from sample ``at`` on.

    Args:
        clocks: Each row is ``(start, step, frequency)``. Sample n, from ``first``, is the stretch
            at ``start + step · n``, turned by ``frequency · n`` cycles.
        count: So many samples are filled, and the rest of their last segment.
    """
    times = knots(count)
    positions, cycles, carrier = np.empty_like(times), np.empty_like(times), bank[0]
    for row in range(len(table)):
        start, step, frequency = clocks[row, 0], clocks[row, 1], clocks[row, 2]
        if not row or step != clocks[row - 1, 1] or frequency != clocks[row - 1, 2]:
            for n in range(len(times)):
                positions[n], cycles[n] = step * (first + times[n]), frequency * (first + times[n])
            carrier = carrier_of(cycles, frequency)
        interpolate(rails_of(table, row), positions, -start, carrier, bank, out[row, 2 * at :])


@kernel
def add_runs(
    table: Int,
    clocks: Float,
    bank: Rails,
    gains: Complex,
    firsts: Int,
    counts: Int,
    tile: Rails,
    tile_table: Int,
    out: Rails,
) -> None:
    """Add some runs of ``gains[run] @`` the stretches to ``out``, end to end.

    Args:
        clocks: These are as for `retime`. With none, the stretches are read as they are.
        tile: A few rows of ``TILE`` samples hold what is retimed. ``tile_table`` lists them.
    """
    at = ZERO
    for run in range(len(firsts)):
        if not len(clocks):
            add_mixture(table, firsts[run], counts[run], gains[run], out, at)
        for top in range(0, len(clocks), len(tile)):
            rows = slice(top, top + len(tile))
            own_table, own_gains = tile_table[: len(table[rows])], gains[run, :, rows].copy()
            for done in range(0, counts[run], TILE):
                count = min(TILE, counts[run] - done)
                retime(table[rows], clocks[rows], firsts[run] + done, count, bank, tile, ZERO)
                add_mixture(own_table, ZERO, count, own_gains, out, at + done)
        at += counts[run]
