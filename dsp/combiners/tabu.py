"""Tabu search over the states of one sub-array, compiled. Importing this module loads numba.

With the other chains held, and the digital stage at its optimum, the share of the tasks' power
that one more chain recovers is a ratio of four quadratic forms in that chain's weights x::

    merit = (A·S − Re(B*·T)) / (A² − |B|²)

    A = (x·new)·(x·rows)ᴴ + noise     B = (x·new)·(x·rows)ᵀ          what the chain adds
    S = (x·useful)·(x·useful)ᴴ        T = (x·useful)·(x·useful)ᵀ     how much of that is wanted

B and T count only when the symbols are real. Given each form's slope along each element, a move
is priced exactly in constant time, with the digital stage redesigned for it.

Arrays over the forms have eight rows, the real and imaginary parts of A, B, S and T, so that the
loops over elements vectorize.
"""

import numpy as np
from numba import njit

from dsp.arrays import Complex, Float, Int

_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@_kernel
def walk(
    left: Complex,
    right: Complex,
    devices: int,
    noise: Float,
    real: bool,
    states: Complex,
    index: Int,
    stride: int,
    steps: int,
    tenure: int,
    seed: int,
) -> None:
    """Improve ``index`` in place, for each scene of a batch.

    Each step takes the best move, uphill or down, among the elements that have not moved lately.
    The best point seen is kept.

    Args:
        left: ``new`` and ``useful`` side by side, ``(batch, elements + 1, columns)``. The last row
            has weight 1, and stands for the part of the sub-array that is not being searched.
        right: ``rows`` and ``useful``, likewise.
        devices: The column at which ``useful`` begins.
        noise: Noise that each row adds at unit weight, ``(batch, elements + 1)``.
        real: The symbols are real.
        states: ``(elements, states)`` in order of phase, or one row for all the elements.
        index: Each element's state, ``(batch, elements)``.
        stride: How many states a move goes up or down.
        steps: Moves to make.
        tenure: An element that has moved rests for 1 to this many steps.
        seed: Varies those rests.
    """
    size, columns, count = index.shape[1], left.shape[2], states.shape[1]
    own_row = 1 if states.shape[0] > 1 else 0
    ways = 1 if 2 * stride == count else 2
    paired = 1.0 if real else 0.0
    parts = np.empty((2 * columns, size))
    gram = np.empty((size, 8, size))
    has_gram = np.empty(size, np.int64)
    slope = np.empty((8, size))
    curve = np.empty((8, size))
    move = np.empty((4, size))
    merit = np.empty(2 * size)
    chain = np.empty(columns, np.complex128)
    now = np.empty(size, np.int64)
    rests_until = np.empty(size, np.int64)

    for scene in range(index.shape[0]):
        a0 = noise[scene, size]
        for k in range(columns):
            chain[k] = right[scene, size, k]
        for i in range(size):
            now[i], rests_until[i], has_gram[i] = index[scene, i], 0, 0
            x = states[i * own_row, now[i]]
            for k in range(columns):
                entry = right[scene, i, k]
                chain[k] += x * entry
                parts[2 * k, i], parts[2 * k + 1, i] = entry.real, entry.imag
        s0, b0, t0 = 0.0, 0j, 0j
        for i in range(size + 1):
            x = states[i * own_row, now[i]] if i < size else 1 + 0j
            for half in range(2):
                along, across, bend, twist = 0j, 0j, 0j, 0j
                for k in range(half * devices, columns if half else devices):
                    entry = left[scene, i, k]
                    along += entry * chain[k].conjugate()
                    across += entry * chain[k] * paired
                    bend += entry * right[scene, i, k].conjugate()
                    twist += entry * right[scene, i, k] * paired
                if half:
                    s0, t0 = s0 + (x * along).real, t0 + x * across
                else:
                    if i < size:
                        along, bend = (
                            along + noise[scene, i] * x.conjugate(),
                            bend + noise[scene, i],
                        )
                    a0, b0 = a0 + (x * along).real, b0 + x * across
                if i < size:
                    f = 4 * half
                    slope[f, i], slope[f + 1, i] = along.real, along.imag
                    slope[f + 2, i], slope[f + 3, i] = across.real, across.imag
                    curve[f, i], curve[f + 2, i], curve[f + 3, i] = (
                        bend.real,
                        twist.real,
                        twist.imag,
                    )
            if i < size:
                _list_moves(move, i, states[i * own_row], now[i], stride)
        br0, bi0, tr0, ti0 = b0.real, b0.imag, t0.real, t0.imag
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
            if not has_gram[i]:  # many elements never move, and never need theirs
                has_gram[i] = 1
                _fill_gram(gram[i], left[scene, i], parts, devices, paired)
                gram[i, 0, i] += noise[scene, i]
            for f in range(4):
                sign = 1.0 if f & 1 else -1.0
                for j in range(size):
                    gr, gi = gram[i, 2 * f, j], gram[i, 2 * f + 1, j]
                    slope[2 * f, j] += dr * gr - di * gi
                    slope[2 * f + 1, j] += sign * (dr * gi + di * gr)

            now[i] = (now[i] + (1 - 2 * way) * stride) % count
            _list_moves(move, i, states[i * own_row], now[i], stride)
            random = (random * 1103515245 + 12345) & 0x7FFFFFFF
            rests_until[i] = step + 2 + (((random >> 15) * tenure) >> 16)
            if top > best:
                best = top
                for j in range(size):
                    index[scene, j] = now[j]


@_kernel
def _list_moves(move: Float, element: int, states: Complex, now: int, stride: int) -> None:
    """Note how the element's weight would change, a stride up and a stride down."""
    for way in range(2):
        change = states[(now + (1 - 2 * way) * stride) % states.size] - states[now]
        move[2 * way, element], move[2 * way + 1, element] = change.real, change.imag


@_kernel
def _fill_gram(gram: Float, left: Complex, parts: Float, devices: int, paired: float) -> None:
    """The forms' coefficients between one element's ``left`` and every element's ``right``."""
    gram[:] = 0
    for k in range(left.size):
        f = 0 if k < devices else 4
        lr, li = left[k].real, left[k].imag
        for j in range(gram.shape[1]):
            gram[f, j] += lr * parts[2 * k, j] + li * parts[2 * k + 1, j]
            gram[f + 1, j] += li * parts[2 * k, j] - lr * parts[2 * k + 1, j]
        if paired:
            for j in range(gram.shape[1]):
                gram[f + 2, j] += lr * parts[2 * k, j] - li * parts[2 * k + 1, j]
                gram[f + 3, j] += li * parts[2 * k, j] + lr * parts[2 * k + 1, j]


@_kernel
def _hermitian(dr: float, di: float, slope_r: float, slope_i: float, curve: float) -> float:
    """Change of a Hermitian form when one weight changes by dr + j·di."""
    return 2 * (dr * slope_r - di * slope_i) + (dr * dr + di * di) * curve


@_kernel
def _symmetric(
    dr: float, di: float, slope_r: float, slope_i: float, curve_r: float, curve_i: float
) -> tuple[float, float]:
    """Change of a complex symmetric form when one weight changes by dr + j·di."""
    real = 2 * slope_r + dr * curve_r - di * curve_i
    imag = 2 * slope_i + dr * curve_i + di * curve_r
    return dr * real - di * imag, dr * imag + di * real
