"""These compiled loops move symbols to and from the bins of a Fourier transform.

``lower`` and ``upper`` are the first bins of the two halves of the used subcarriers. Symbol number
n has the known phases in row n of ``phases``, counted round.
"""

import numpy as np

from dsp import simd
from dsp.arrays import Int
from dsp.kernels import Rails, inlined, kernel
from dsp.simd import WIDTH, load, store


@inlined
def _multiply(first: Rails, second: Rails, third: Rails, out: Rails) -> None:
    """Fill ``out`` with the product of three rows of complex numbers."""
    whole = len(out) - len(out) % WIDTH
    for at in range(0, whole, WIDTH):
        store(
            out, at, simd.product(load(first, at), simd.product(load(second, at), load(third, at)))
        )
    for at in range(whole, len(out), 2):
        value = complex(first[at], first[at + 1]) * complex(second[at], second[at + 1])
        value *= complex(third[at], third[at + 1])
        out[at], out[at + 1] = value.real, value.imag


@kernel
def fill_bins(
    values: Rails,
    gains: Rails,
    phases: Rails,
    first: int,
    places: Int,
    lower: int,
    upper: int,
    out: Rails,
) -> None:
    """Write each row of values, real or complex, into its place's row of ``out``, amid zeros."""
    half, widened = len(gains) // 2, np.zeros(len(gains), np.float32)
    for n in range(len(places)):
        row, known, given = out[places[n]], phases[(first + places[n]) % len(phases)], values[n]
        if len(given) < len(gains):
            for at in range(len(given)):
                widened[2 * at], widened[2 * at + 1] = given[at], 0
            given = widened
        row[: 2 * upper], row[2 * upper + half : 2 * lower], row[2 * lower + half :] = 0, 0, 0
        _multiply(given, gains, known, row[2 * lower : 2 * lower + half])
        _multiply(given[half:], gains[half:], known[half:], row[2 * upper : 2 * upper + half])


@kernel
def read_bins(
    bins: Rails, gains: Rails, phases: Rails, numbers: Int, lower: int, upper: int, out: Rails
) -> None:
    """Fill each row of ``out`` with the used bins of a symbol. Their numbers repeat as needed."""
    half = len(gains) // 2
    for n in range(len(out)):
        known = phases[numbers[n % len(numbers)] % len(phases)]
        _multiply(bins[n, 2 * lower :], gains, known, out[n, :half])
        _multiply(bins[n, 2 * upper :], gains[half:], known[half:], out[n, half:])
