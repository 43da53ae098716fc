"""These loops over an update are compiled, since a round runs them for every device."""

import numpy as np

from dsp.arrays import Int
from dsp.kernels import Rails, kernel, subroutine


@kernel
def shifted_sums(update: Rails) -> tuple[float, float]:
    """Return the sums of x and of x² in float64, where x is each entry less the first."""
    shift, total, squares = np.float64(update[0]), 0.0, 0.0
    for index in range(update.size):
        value = np.float64(update[index]) - shift
        total += value
        squares += value * value
    return total, squares


@kernel
def shift_and_scale(update: Rails, mean: float, std: float, tail: Rails) -> Rails:
    """Return (update − mean)/std, followed by the tail."""
    out = np.empty(update.size + tail.size, np.float32)
    shift, scale = np.float32(mean), np.float32(1 / std)
    for index in range(update.size):
        out[index] = (update[index] - shift) * scale
    for index in range(tail.size):  # assigning a slice would take numba seconds to compile
        out[update.size + index] = tail[index]
    return out


@kernel
def flip_signs(entries: Rails, signs: Int, scale: float, out: Rails) -> None:
    """Fill each row of ``out`` with its entries times their signs and the scale, and then zeros."""
    factor = np.float32(scale)
    for row in range(len(out)):
        given, flipped = entries[row], out[row]
        for index in range(len(given)):
            flipped[index] = given[index] * (np.float32(signs[index]) * factor)
        flipped[len(given) :] = 0


@kernel
def interleave(matrices: Rails, order: Int, width: int) -> None:
    """In each flattened matrix, put row ``order[n]`` in the place of row n, cycle by cycle."""
    first_row = np.empty(width, np.float32)
    for matrix in matrices:
        moved = np.zeros(len(order), np.bool_)
        for first in range(len(order)):
            if moved[first]:
                continue
            place = first
            _copy(matrix[first * width :], first_row)
            while not moved[place]:
                source = first_row if order[place] == first else matrix[order[place] * width :]
                _copy(source, matrix[place * width :][:width])
                moved[place], place = True, order[place]


@subroutine
def _copy(source: Rails, target: Rails) -> None:
    for index in range(len(target)):
        target[index] = source[index]
