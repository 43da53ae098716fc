"""Band-limited interpolation with a carrier rotation: what two clocks do to a signal.

The sample rate may change by a few hundred ppm. Tones within ±0.43 of the sample rate come out
with an error below −45 dB. Samples outside the input count as zero.
"""

from functools import cache

import numpy as np

from dsp.arrays import Complex, Float
from dsp.kernels import Rails
from dsp.resample_kernels import SEGMENT, TAPS, knots, warp_rows

__all__ = ["REACH", "SEGMENT", "filter_bank", "knots", "resample", "warp"]

REACH = TAPS // 2
"""Input samples on either side that an output sample depends on."""


@cache
def filter_bank() -> Rails:
    """Kaiser-windowed sinc filters for 1,025 delays from zero to one sample."""
    distance = np.arange(TAPS) - (REACH - 1) - np.linspace(0, 1, 1025)[:, None]
    window = np.i0(5.0 * np.sqrt(1 - (distance / REACH) ** 2)) / np.i0(5.0)
    return np.asarray(np.sinc(distance) * window, np.float32)


def warp(
    samples: Complex,
    count: int,
    positions: Float,
    cycles: Float,
    frequency: float,
    lags: Float | float = 0.0,
) -> Complex:
    """``out[row, n] = samples[row](position(n) − lag) · exp(2πj · cycles(n))``.

    Args:
        samples: ``(rows, time)``.
        count: Length of the result.
        positions: Input index at each of ``knots(count)``.
        cycles: Phase at the same knots.
        frequency: Slope of the phase between knots in cycles per sample.
        lags: One number, or one per row.
    """
    segments = -(-count // SEGMENT)
    if not len(positions) == len(cycles) == segments:
        raise ValueError(f"{count} samples need a position and a phase at {segments} knots")
    out = np.empty((len(samples), segments * SEGMENT), np.complex64)
    warp_rows(
        np.ascontiguousarray(samples, np.complex64).view(np.float32),
        np.ascontiguousarray(positions, np.float64),
        np.full(len(samples), lags, np.float64),
        np.ascontiguousarray(cycles, np.float64),
        float(frequency),
        filter_bank(),
        out.view(np.float32),
    )
    return out[:, :count]


def resample(
    samples: Complex,
    count: int,
    start: Float | float = 0.0,
    step: float = 1.0,
    frequency: float = 0.0,
) -> Complex:
    """``out[row, n] = samples[row](start + step·n) · exp(2πj · frequency·n)`` for n < ``count``.

    Args:
        start: One number, or one per row.
    """
    at = knots(count)
    return warp(samples, count, step * at, frequency * at, frequency, -start)
