"""Memoryless effects of a radio's front end. Each works in place on one contiguous complex64 row.

Full scale is ±1 on each rail.
"""

import numpy as np

from dsp import kernels
from dsp.arrays import Complex


def image_coefficient(gain_db: float, phase_deg: float) -> complex:
    """The b in ``x + b·conj(x)`` for a Q rail with this gain and skew against the I rail."""
    rail = 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))
    return complex((1 - rail) / (1 + rail))


def widely_linear(row: Complex, direct: complex, image: complex, offset: complex) -> None:
    """``x ← direct·x + image·conj(x) + offset``: IQ imbalance and DC, or their correction."""
    kernels.mix_rails(row.view(np.float32), complex(direct), complex(image), complex(offset))


def undo_imbalance(row: Complex, image: complex, offset: complex) -> None:
    """The inverse of ``x ← x + image·conj(x) + offset``."""
    scale = 1 / (1 - abs(image) ** 2)
    widely_linear(row, scale, -scale * image, scale * (image * offset.conjugate() - offset))


def quantize(row: Complex, bits: int) -> None:
    """A two's-complement converter on each rail, which rounds and clips."""
    kernels.round_and_clip(row.view(np.float32), bits)


def compress(row: Complex, saturation_dbfs: float) -> None:
    """Rapp's amplifier with smoothness 2: ``x ← x / (1 + |x/saturation|⁴)^¼``."""
    kernels.soft_limit(row.view(np.float32), np.float32(10 ** (saturation_dbfs / 10)))


def clipped_fraction(samples: Complex) -> float:
    """The share of rail values at the ends of a 12-bit converter's range."""
    rails = _all_rails(samples)
    return float(kernels.count_beyond(rails, np.float32(2046.5 / 2048)) / max(rails.size, 1))


def peak(samples: Complex) -> float:
    """The largest magnitude on either rail."""
    return kernels.largest(_all_rails(samples))


def _all_rails(samples: Complex) -> kernels.Rails:
    return np.ascontiguousarray(samples, np.complex64).reshape(-1).view(np.float32)
