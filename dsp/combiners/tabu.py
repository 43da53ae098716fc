"""Tabu search over the states of one sub-array, compiled. Importing this module loads numba.

With the other chains held, and the digital stage at its optimum, the share of the tasks' power
that one more chain recovers is a ratio of four quadratic forms in that chain's weights x::

    merit = (A·S − Re(B*·T)) / (A² − |B|²)
    A = Σ x_i·forms[0, i, j]·x_j*      B = Σ x_i·forms[1, i, j]·x_j      (what the chain receives)
    S = Σ x_i·forms[2, i, j]·x_j*      T = Σ x_i·forms[3, i, j]·x_j      (how much of it is wanted)

So a move of one element is priced exactly in constant time, with the digital stage redesigned.
"""

import numba
import numpy as np

from dsp.arrays import Complex, Int


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def walk(
    forms: Complex, states: Complex, index: Int, stride: int, steps: int, tenure: int, seed: int
) -> None:
    """Improve ``index`` in place, for each scene of a batch.

    Each step takes the best move, uphill or down, among the elements that have not moved lately.
    The best point seen is kept.

    Args:
        forms: ``(batch, 4, elements + 1, elements + 1)``. The last weight is fixed at 1, and stands
            for the part of the sub-array that is not being searched.
        states: ``(elements, states)`` in order of phase, or one row for all the elements.
        index: Each element's state, ``(batch, elements)``.
        stride: How many states a move goes up or down.
        steps: Moves to make.
        tenure: An element that has moved rests for 1 to this many steps.
        seed: Varies those rests.
    """
    size, count = index.shape[1], states.shape[1]
    own_row = 1 if states.shape[0] > 1 else 0
    ways = 1 if 2 * stride == count else 2
    # Real and imaginary parts lie in rows of their own, so that the loops over elements vectorize.
    gram = np.empty((size, 8, size))
    slope = np.empty((8, size))
    curve = np.empty((8, size))
    move = np.empty((4, size))
    merit = np.empty(2 * size)
    value = np.empty(4, np.complex128)
    x = np.ones(size + 1, np.complex128)
    now = np.empty(size, np.int64)
    rests_until = np.empty(size, np.int64)

    for scene in range(index.shape[0]):
        for i in range(size):
            now[i], rests_until[i] = index[scene, i], 0
            x[i] = states[i * own_row, now[i]]
            for way in range(2):
                change = states[i * own_row, (now[i] + (1 - 2 * way) * stride) % count] - x[i]
                move[2 * way, i], move[2 * way + 1, i] = change.real, change.imag
        for f in range(4):
            value[f] = 0
            for i in range(size + 1):
                total = 0j
                for j in range(size + 1):
                    total += forms[scene, f, i, j] * (x[j] if f & 1 else x[j].conjugate())
                value[f] += x[i] * total
                if i < size:
                    slope[2 * f, i], slope[2 * f + 1, i] = total.real, total.imag
                    for j in range(size):
                        entry = forms[scene, f, i, j]
                        gram[i, 2 * f, j], gram[i, 2 * f + 1, j] = entry.real, entry.imag
                    curve[2 * f, i], curve[2 * f + 1, i] = gram[i, 2 * f, i], gram[i, 2 * f + 1, i]
        a0, br0, bi0 = value[0].real, value[1].real, value[1].imag
        s0, tr0, ti0 = value[2].real, value[3].real, value[3].imag
        best = (a0 * s0 - br0 * tr0 - bi0 * ti0) / (a0 * a0 - br0 * br0 - bi0 * bi0)
        random = seed

        for step in range(steps):
            for way in range(ways):
                for i in range(size):
                    dr, di = move[2 * way, i], move[2 * way + 1, i]
                    a = a0 + _hermitian(dr, di, slope[0, i], slope[1, i], curve[0, i])
                    s = s0 + _hermitian(dr, di, slope[4, i], slope[5, i], curve[4, i])
                    br, bi = _symmetric(dr, di, slope[2, i], slope[3, i], curve[2, i], curve[3, i])
                    tr, ti = _symmetric(dr, di, slope[6, i], slope[7, i], curve[6, i], curve[7, i])
                    br, bi, tr, ti = br + br0, bi + bi0, tr + tr0, ti + ti0
                    found = (a * s - br * tr - bi * ti) / (a * a - br * br - bi * bi)
                    allowed = (rests_until[i] <= step) | (found > best * (1 + 1e-12))
                    merit[way * size + i] = found if allowed else -1.0
            pick, top = 0, -1.0
            for candidate in range(ways * size):
                if merit[candidate] > top:
                    pick, top = candidate, merit[candidate]
            if top < 0:
                continue

            way = 1 if pick >= size else 0
            i = pick - way * size
            dr, di = move[2 * way, i], move[2 * way + 1, i]
            a0 += _hermitian(dr, di, slope[0, i], slope[1, i], curve[0, i])
            s0 += _hermitian(dr, di, slope[4, i], slope[5, i], curve[4, i])
            br, bi = _symmetric(dr, di, slope[2, i], slope[3, i], curve[2, i], curve[3, i])
            tr, ti = _symmetric(dr, di, slope[6, i], slope[7, i], curve[6, i], curve[7, i])
            br0, bi0, tr0, ti0 = br + br0, bi + bi0, tr + tr0, ti + ti0
            for f in range(4):
                sign = 1.0 if f & 1 else -1.0
                for j in range(size):
                    real, imag = gram[i, 2 * f, j], gram[i, 2 * f + 1, j]
                    slope[2 * f, j] += dr * real - di * imag
                    slope[2 * f + 1, j] += sign * (dr * imag + di * real)

            now[i] = (now[i] + (1 - 2 * way) * stride) % count
            here = states[i * own_row, now[i]]
            for way in range(2):
                change = states[i * own_row, (now[i] + (1 - 2 * way) * stride) % count] - here
                move[2 * way, i], move[2 * way + 1, i] = change.real, change.imag
            random = (random * 1103515245 + 12345) & 0x7FFFFFFF
            rests_until[i] = step + 2 + (((random >> 15) * tenure) >> 16)
            if top > best:
                best = top
                for j in range(size):
                    index[scene, j] = now[j]


@numba.njit(inline="always")
def _hermitian(dr: float, di: float, slope_r: float, slope_i: float, curve: float) -> float:
    """Change of a Hermitian form when one weight changes by dr + j·di."""
    return 2 * (dr * slope_r - di * slope_i) + (dr * dr + di * di) * curve


@numba.njit(inline="always")
def _symmetric(
    dr: float, di: float, slope_r: float, slope_i: float, curve_r: float, curve_i: float
) -> tuple[float, float]:
    """Change of a complex symmetric form when one weight changes by dr + j·di."""
    real = 2 * slope_r + dr * curve_r - di * curve_i
    imag = 2 * slope_i + dr * curve_i + di * curve_r
    return dr * real - di * imag, dr * imag + di * real
