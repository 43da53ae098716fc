"""Seeded random streams, and circular Gaussian noise at several times numpy's speed."""

import zlib
from functools import cache

import numpy as np

from dsp.arrays import Complex

_CHUNK = 1 << 15


def stream(seed: int, *labels: str | int) -> np.random.Generator:
    """The generator for one purpose, independent of every other combination of labels."""
    key = [zlib.crc32(x.encode()) if isinstance(x, str) else int(x) for x in labels]
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


@cache
def _phasors() -> Complex:
    return np.exp(2j * np.pi * (np.arange(1 << 16) + 0.5) / (1 << 16)).astype(np.complex64)


def complex_normal(rng: np.random.Generator, shape: tuple[int, ...], var: float = 1.0) -> Complex:
    """Independent CN(0, var) draws in complex64.

    This is the Box-Muller transform. The radius comes from 32 random bits, so the tail is exact
    down to a probability of 2⁻³³. The angle is one of 65,536.
    """
    out = np.empty(shape, np.complex64)
    flat = out.reshape(-1)
    for first in range(0, flat.size, _CHUNK):
        part = flat[first : first + _CHUNK]
        size = part.size
        bits = rng.bit_generator.random_raw((3 * size + 3) // 4 + 1).view(np.uint32)
        radius = bits[:size].astype(np.float32)
        radius += np.float32(0.5)
        radius *= np.float32(2.0**-32)
        np.log(radius, out=radius)
        radius *= np.float32(-var)
        np.sqrt(radius, out=radius)
        _phasors().take(bits[size:].view(np.uint16)[:size], out=part, mode="wrap")
        part *= radius
    return out
