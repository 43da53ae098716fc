"""Seeded random streams, and circular Gaussian noise at several times numpy's speed."""

import zlib

import numpy as np

from dsp.arrays import Complex

_CHUNK = 1 << 15


def stream(seed: int, *labels: str | int) -> np.random.Generator:
    """The generator for one purpose, independent of every other combination of labels."""
    key = [zlib.crc32(x.encode()) if isinstance(x, str) else int(x) % (1 << 64) for x in labels]
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


def add_noise(samples: Complex, rng: np.random.Generator, var: float) -> None:
    """Add independent CN(0, var) noise to a contiguous complex64 array, in place.

    This is the Box-Muller transform of the generator's raw bits. The radius takes 31 of them, so
    the tail is Gaussian down to a probability of 2⁻³² per sample.
    """
    from dsp.kernels import add_box_muller

    if not samples.flags.c_contiguous or samples.dtype != np.complex64:
        raise ValueError("noise is added to contiguous complex64 samples")
    rails = samples.reshape(-1).view(np.float32)
    for first in range(0, rails.size, 2 * _CHUNK):
        part = rails[first : first + 2 * _CHUNK]
        bits = rng.bit_generator.random_raw(part.size // 2)
        add_box_muller(part, bits.view(np.int32), np.float32(var))


def complex_normal(rng: np.random.Generator, shape: tuple[int, ...], var: float = 1.0) -> Complex:
    """Independent CN(0, var) draws in complex64."""
    out = np.zeros(shape, np.complex64)
    add_noise(out, rng, var)
    return out
