"""OFDM symbols with a cyclic prefix, an empty DC region and a known phase on every subcarrier."""

from functools import cache

import numpy as np
from scipy import fft

from dsp.arrays import Complex, Int

FFT = 256
PREFIX = 16
SYMBOL = FFT + PREFIX
_INNER, _OUTER = 4, 100
HALF = _OUTER - _INNER
USED = 2 * HALF
"""Subcarriers in use. The first ``HALF`` are −99 … −4, and the others +4 … +99."""
FREQUENCIES = np.r_[1 - _OUTER : 1 - _INNER, _INNER:_OUTER] / FFT
"""Of the used subcarriers, in cycles per sample."""

RMS = 0.18
"""The power limit, as a share of full scale. It leaves 18 dB for peaks on each rail."""

NOISE_PER_SAMPLE = RMS**2 * FFT / USED
"""The white noise power that gives a unit symbol 0 dB of SNR on its subcarrier."""

_EARLY = PREFIX // 2
_ROWS = 509


def pseudo_random_phases(label: int, shape: tuple[int, ...]) -> Complex:
    """Unit phasors that are the same on every host and in every numpy release."""
    angles = np.random.RandomState(label).random_sample(shape)
    return np.asarray(np.exp(2j * np.pi * angles), np.complex64)


@cache
def _turns(sending: bool) -> Complex:
    phases = pseudo_random_phases(1, (_ROWS, USED))
    if sending:
        return np.asarray(phases * (RMS * FFT / np.sqrt(USED)), np.complex64)
    # The window opens in the middle of the prefix, so timing may be off in either direction.
    delay = np.exp(2j * np.pi * FREQUENCIES * _EARLY)
    return np.asarray(phases.conj() * delay * (np.sqrt(USED) / (RMS * FFT)), np.complex64)


def modulate(grid: Complex, first: int) -> Complex:
    """Samples of the symbols ``(count, USED)``. Unit symbols come out at ``RMS``.

    Args:
        first: Number of the first symbol, which picks the subcarriers' phases. They keep real
            symbols from making a signal whose I and Q rails depend on each other.
    """
    count = len(grid)
    samples = np.empty((count, SYMBOL), np.complex64)
    bins = np.zeros((min(count, 128), FFT), np.complex64)
    for at in range(0, count, len(bins)):  # pieces that stay in the cache
        part = grid[at : at + len(bins)]
        size = len(part)
        phases = _turns(True).take((first + at + np.arange(size)) % _ROWS, axis=0)
        phases *= part
        bins[:size, 1 - _OUTER : 1 - _INNER] = phases[:, :HALF]
        bins[:size, _INNER:_OUTER] = phases[:, HALF:]
        samples[at : at + size, PREFIX:] = fft.ifft(bins[:size])
    samples[:, :PREFIX] = samples[:, -PREFIX:]
    return samples.reshape(-1)


def demodulate(samples: Complex, numbers: Int) -> Complex:
    """The inverse of ``modulate``, from ``(rows, count · SYMBOL)`` to ``(rows, count, USED)``.

    Args:
        numbers: Of each symbol.
    """
    symbols = samples.reshape(len(samples), -1, SYMBOL)
    bins = fft.fft(symbols[..., PREFIX - _EARLY : SYMBOL - _EARLY])
    grid = np.concatenate([bins[..., 1 - _OUTER : 1 - _INNER], bins[..., _INNER:_OUTER]], axis=-1)
    grid *= _turns(False).take(numbers % _ROWS, axis=0)
    return grid
