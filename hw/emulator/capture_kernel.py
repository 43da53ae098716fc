"""One compiled loop takes a receiver's samples from the air to its ADCs, a tile at a time.

A tile stays in the cache through all the steps, so each sample goes to memory once.
"""

import math

import numpy as np

from dsp.arrays import Complex, Float, Int
from dsp.kernels import ZERO, Rails, kernel, mix_rails, round_and_clip, subroutine
from dsp.noise_kernels import LANES, add_noise_rows
from dsp.resample_kernels import SEGMENT, TAPS, TILE, carrier_of, interpolate
from dsp.signals import add_mixture, add_sources
from hw.emulator.kernels import random_words

_ROWS = 8
"""So many channels are mixed from one reading of the sources."""
_MARGIN = (SEGMENT + TAPS) // 2 + 1
"""A segment reads this far on either side of its knot."""


@kernel
def capture(
    out: Rails,
    begin: int,
    end: int,
    first: int,
    table: Int,
    gains: Complex,
    places: Float,
    cycles: Float,
    frequency: float,
    lags: Float,
    bank: Rails,
    mirrored: bool,
    variances: Rails,
    images: Complex,
    offsets: Complex,
    bits: int,
    key: int,
) -> None:
    """Fill samples ``begin`` to ``end`` of each channel. The first has the sample count ``first``.

    Args:
        table: These signals reach the radio, on the grid of true time.
        gains: They are ``(channels, sources)``. With no columns, each source is a channel.
        places: Each knot lies here in true time. With none, the radio's grid is the true one.
        cycles, frequency, lags, bank: These are as for ``dsp.resample.warp``.
        variances, images, offsets: Each channel has this noise, and this mixer.
    """
    state = random_words(key, first, 4 * LANES).reshape(4, LANES)
    spread = 0.0
    for lag in lags:
        spread = max(spread, abs(lag))
    heard = np.empty((min(_ROWS, len(out)), 2 * (TILE + 4 * _MARGIN + 2 * int(spread))), np.float32)
    warped, carrier = np.empty(2 * TILE, np.float32), bank[0]
    for at in range(begin, end, TILE):
        count, knot = min(TILE, end - at), (at - begin) // SEGMENT
        own = slice(knot, knot - (-count // SEGMENT))
        earliest, needed = first + at - begin, count
        if len(places):
            earliest = math.floor(places[own.start] - spread) - _MARGIN
            needed = math.ceil(places[own.stop - 1] + spread) + _MARGIN - earliest
            needed = min(needed, heard.shape[1] // 2)
        silent = _is_silent(table, earliest, needed)
        if len(places) and not silent:
            carrier = carrier_of(cycles[own], frequency)
        for top in range(0, len(out), _ROWS):
            rows = heard[: min(_ROWS, len(out) - top)]
            for index in range(len(rows)):
                rows[index, : 2 * max(count, needed)] = 0
            if gains.shape[1]:
                add_mixture(table, earliest, needed, gains[top : top + len(rows)], rows, ZERO)
            else:
                add_sources(table, earliest, needed, top, rows, ZERO)
            for row in range(top, top + len(rows)):
                rails = rows[row - top]
                if len(places) and not silent:
                    interpolate(rails, places[own], lags[row] + earliest, carrier, bank, warped)
                    rails = warped
                rails = rails[: 2 * count]
                for rail in range(1, mirrored * len(rails), 2):
                    rails[rail] = -rails[rail]
                # Noise is white across the whole sampled band, so it comes after the interpolation.
                add_noise_rows(rails.reshape(1, -1), state, variances[row : row + 1])
                _convert(rails, images[row], offsets[row], bits, out[row, 2 * at :])


@subroutine
def _is_silent(table: Int, first: int, count: int) -> bool:
    for stretch in range(len(table)):
        if table[stretch, 1] < first + count and table[stretch, 1] + table[stretch, 2] > first:
            return False
    return True


@subroutine
def _convert(rails: Rails, image: complex, offset: complex, bits: int, out: Rails) -> None:
    """Take samples through the mixer's imbalance and the ADC."""
    if image != 0 or offset != 0:
        mix_rails(rails, 1 + 0j, image, offset)
    if bits:
        round_and_clip(rails, bits)
    for at in range(len(rails)):
        out[at] = rails[at]
