"""The compiled loops of an emulated crystal and its LO.

A bench has dozens of radios, and a short capture of one takes less arithmetic than a few calls of
numpy do. So each of these does a whole step for a radio in one call. Their random numbers follow
from a key and a label, without the cost of making a generator.
"""

import math

import numpy as np
from numpy.typing import NDArray

from dsp.arrays import Float
from dsp.kernels import brief
from dsp.noise_kernels import add_box_muller

u64 = np.uint64
_EXACT_EVERY_S = 1e-3
"""A straight line over this time misses the carrier's phase by 0.04° at 1 ppm/s and 915 MHz."""


@brief
def random_words(key: int, label: int, count: int) -> NDArray[np.uint64]:
    """Steele's SplitMix64, from a start that is the first output for the label."""
    words, state = np.empty(count + 1, np.uint64), u64(label)
    for at in range(count + 1):
        state += u64(0x9E3779B97F4A7C15)
        word = (state ^ (state >> u64(30))) * u64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> u64(27))) * u64(0x94D049BB133111EB)
        words[at] = word ^ (word >> u64(31))
        state = state if at else words[0] ^ u64(key)
    return words[1:]


@brief
def _gained_s(trend: Float, waves: Float, time_s: float) -> float:
    mean, slope, warm_up, warm_up_s = trend[0], trend[1], trend[2], trend[3]
    total = (mean + slope / 2 * time_s) * time_s
    if warm_up:
        total -= warm_up * warm_up_s * math.expm1(-time_s / warm_up_s)
    for at in range(len(waves)):
        swing, rate, offset = waves[at, 0], waves[at, 1], waves[at, 2]
        total += swing / rate * (math.cos(offset) - math.cos(rate * time_s + offset))
    return float(total)


@brief
def gained_s(trend: Float, waves: Float, time_s: float, own: bool) -> float:
    """The integral of a crystal's error, up to a true time or to one on the radio's ``own`` clock.

    Args:
        trend: The constant error, its slope, the warm-up's error and its time constant.
        waves: The amplitude, angular frequency and phase of each sinusoid.
    """
    total = _gained_s(trend, waves, time_s)
    for _ in range(4 if own else 0):  # each step leaves the share of the error itself, below 1e-3
        total = _gained_s(trend, waves, time_s - total)
    return total


@brief
def gained_along_s(
    trend: Float, waves: Float, first_s: float, step_s: float, count: int, own: bool
) -> Float:
    """``gained_s`` at evenly spaced times."""
    out, stride = np.empty(count), max(1, int(_EXACT_EVERY_S / step_s))
    end = gained_s(trend, waves, first_s, own)
    for at in range(0, count, stride):
        begin, end = end, gained_s(trend, waves, first_s + (at + stride) * step_s, own)
        for index in range(min(stride, count - at)):
            out[at + index] = begin + (end - begin) * index / stride
    return out


@brief
def add_phase_noise(cycles: Float, rms: float, memory: float, key: int, label: int) -> None:
    """Add Gaussian noise whose neighbouring values are correlated by ``memory``."""
    pairs = (len(cycles) + 1) // 2
    white = np.zeros(2 * pairs, np.float32)
    add_box_muller(white, random_words(key, label, pairs).view(np.int32), np.float32(2))
    value, fresh = rms * white[0], rms * math.sqrt(1 - memory**2)
    cycles[0] += value
    for at in range(1, len(cycles)):
        value = memory * value + fresh * white[at]
        cycles[at] += value
