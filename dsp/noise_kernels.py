"""These compiled loops draw random bits, and turn them into circular Gaussian noise."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsp import simd
from dsp.kernels import Rails, cos_and_sin, inlined, kernel, subroutine
from dsp.simd import WIDTH, load, store

Words = NDArray[np.uint64]
LANES = 64
"""This many generators run side by side."""
_WORDS_AT_ONCE = 1024
_SIGN_BIT, _ROOT_HALF = -(1 << 31), 0x3F3504F3
"""The second is the bit pattern of √½ in float32."""


@kernel
def sfc64(state: Words, out: Words) -> None:
    """Fill ``(steps, LANES)`` from numpy's SFC64, whose states are the columns of ``state``."""
    for lane in range(0, LANES, WIDTH // 2):
        a, b = load(state, lane), load(state, LANES + lane)
        c, counter = load(state, 2 * LANES + lane), load(state, 3 * LANES + lane)
        for step in range(len(out)):
            value = a + b + counter
            a, b, c = b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + value
            counter = counter + 1
            store(out, step * LANES + lane, value)
        for row, part in enumerate((a, b, c, counter)):
            store(state, row * LANES + lane, part)


@inlined
def _radius(bits: Any, var: np.float32) -> Any:
    """Return ±√(−var·ln u), with the sign from the top bit and u from the other 31."""
    pattern = simd.bits_of(simd.to_float(bits & ~_SIGN_BIT) + 0.5)
    exponent = (pattern - _ROOT_HALF) >> 23
    mantissa = simd.from_bits(pattern - (exponent << 23))
    z = (mantissa - 1) / (mantissa + 1)
    w = z * z  # libm's logarithm does not vectorize, and this series is within 1e-6 of it
    log = simd.to_float(exponent - 31) * math.log(2) + z * (
        ((w * (2 / 7) + 0.4) * w + 2 / 3) * w + 2
    )
    return simd.from_bits(simd.bits_of(simd.sqrt(simd.absolute(log * var))) | (bits & _SIGN_BIT))


@subroutine
def _add_whole_packs(rails: Rails, bits: NDArray[np.int32], var: np.float32) -> None:
    count = rails.size // 2
    for at in range(0, count - WIDTH + 1, WIDTH):
        radius = _radius(load(bits, at), var)
        cos, sin = cos_and_sin(simd.to_float(load(bits, count + at)) * (math.pi / 2**32))
        early, late = simd.interleaved(radius * cos, radius * sin)
        store(rails, 2 * at, load(rails, 2 * at) + early)
        store(rails, 2 * at + WIDTH, load(rails, 2 * at + WIDTH) + late)


@kernel
def add_box_muller(rails: Rails, bits: NDArray[np.int32], var: np.float32) -> None:
    """Add CN(0, var). ``bits`` has 32 for each sample's radius, and then 32 for each angle."""
    _add_whole_packs(rails, bits, var)
    count, rest = rails.size // 2, rails.size // 2 % WIDTH
    if rest:
        last, last_bits = np.zeros(2 * WIDTH, np.float32), np.zeros(2 * WIDTH, np.int32)
        for at in range(rest):
            last_bits[at] = bits[count - rest + at]
            last_bits[WIDTH + at] = bits[2 * count - rest + at]
        _add_whole_packs(last, last_bits, var)
        for at in range(2 * rest):
            rails[2 * (count - rest) + at] += last[at]


@kernel
def add_noise_rows(rails: Rails, state: Words, variances: Rails) -> None:
    """Add noise of its own variance to each row, and move the generators on."""
    words = np.empty((_WORDS_AT_ONCE // LANES, LANES), np.uint64)
    bits = words.reshape(-1).view(np.int32)
    for row in range(rails.shape[0]):
        for first in range(0, rails.shape[1], bits.size):
            part = rails[row, first : first + bits.size]
            sfc64(state, words[: -(-part.size // (2 * LANES))])
            add_box_muller(part, bits, variances[row])
