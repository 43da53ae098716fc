"""Seeded random streams, and circular Gaussian noise at several times numpy's speed.

Noise is the Box-Muller transform of 64 random bits. The radius takes 31 of them, so the tail is
Gaussian down to a probability of 2⁻³² per sample.
"""

import zlib
from functools import lru_cache

import numpy as np

from dsp.arrays import Complex, Float

_CHUNK = 1 << 15


def stream(seed: int, *labels: str | int) -> np.random.Generator:
    """The generator for one purpose, independent of every other combination of labels."""
    key = [zlib.crc32(x.encode()) if isinstance(x, str) else int(x) % (1 << 64) for x in labels]
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


@lru_cache(1 << 15)
def first_draw(seed: int, *labels: str | int) -> float:
    """That stream's first number in [0, 1), for a quantity that is looked up often."""
    return stream(seed, *labels).random()


def add_noise(samples: Complex, rng: np.random.Generator, var: Float | float) -> None:
    """Add independent CN(0, var) noise to contiguous complex64 ``(rows, time)``, in place.

    ``var`` is one number, or one per row. The bits come from 64 generators that ``rng`` seeds and
    that run side by side, which is four times as fast as drawing them from ``rng`` itself.
    """
    from dsp.noise_kernels import LANES, add_noise_rows

    if not samples.flags.c_contiguous or samples.dtype != np.complex64:
        raise ValueError("noise is added to contiguous complex64 samples")
    state = rng.bit_generator.random_raw((4, LANES))
    add_noise_rows(samples.view(np.float32), state, np.full(len(samples), var, np.float32))


def complex_normal(rng: np.random.Generator, shape: tuple[int, ...], var: float = 1.0) -> Complex:
    """Independent CN(0, var) draws in complex64, from the generator's own bits."""
    from dsp.noise_kernels import add_box_muller

    out = np.zeros(shape, np.complex64)
    rails = out.reshape(-1).view(np.float32)
    for first in range(0, rails.size, 2 * _CHUNK):
        part = rails[first : first + 2 * _CHUNK]
        bits = rng.bit_generator.random_raw(part.size // 2)
        add_box_muller(part, bits.view(np.int32), np.float32(var))
    return out
