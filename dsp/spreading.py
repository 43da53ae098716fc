"""Between a normalized update and subcarrier symbols: padding, scrambling, spreading and mapping.

Updates are heavy-tailed, and their energy sits in a few layers. Each task flips signs by its own
pattern, spreads every entry over the whole padded model with a two-dimensional DCT, and interleaves
the rows. The symbols are then close to Gaussian whatever the update, even a single spike, so
nothing clips. Every step is real and orthogonal, so sums and errors pass through unchanged.
"""

import math
from functools import cache, cached_property, partial
from typing import NamedTuple, TypeVar, cast

import numpy as np
from scipy import fft

from dsp.arrays import Complex, Float, Int, Mapping, Values
from dsp.ofdm import USED
from dsp.threads import cores
from dsp.transforms import in_place

_DCT_AS_PRODUCT = 256
"""Up to this sum of sides, two matrix products are faster than the fast transform."""
Kind = TypeVar("Kind", Float, Complex)


def _padded_shape(length: int) -> tuple[int, int]:
    """The smallest near-square matrix that holds ``length`` entries and has a quick transform."""
    side = math.isqrt(length)
    heights = {fft.next_fast_len(rows, True) for rows in range(max(1, side // 4), side + 1)}
    shapes = [(rows, fft.next_fast_len(-(-length // rows), True)) for rows in heights]
    return min(shapes, key=lambda shape: (shape[0] * shape[1], shape[1]))


@cache
def _dct_matrix(size: int) -> Float:
    return np.asarray(fft.dct(np.eye(size), norm="ortho", axis=0), np.float32)


def _transform(matrices: Float, inverse: bool) -> None:
    """Take the orthonormal DCT over the last two axes, in place."""
    height, width = matrices.shape[-2:]
    if height + width > _DCT_AS_PRODUCT:
        # Many devices spread at once, and the server gathers while they wait.
        transform = partial(fft.idctn, workers=cores()) if inverse else fft.dctn
        in_place(transform, matrices, axes=(-2, -1), norm="ortho")
        return
    left, right = _dct_matrix(height), _dct_matrix(width).T
    left, right = (left.T, right.T) if inverse else (left, right)
    np.matmul(left, matrices @ right, out=matrices)


class Spreader:
    """One task's pattern.

    Args:
        length: Of the longest model. Such an update comes out at unit power.
    """

    def __init__(self, task: int, length: int, mapping: Mapping) -> None:
        self._task, self._mapping, self._shape = task, mapping, _padded_shape(length)
        self._size = self._shape[0] * self._shape[1]
        self._per_symbol = USED * (2 if mapping == "iq" else 1)
        self._scale = math.sqrt(self._size / length * USED / self._per_symbol)
        self.symbols = -(-self._size // self._per_symbol)
        self._power_per_energy = self._scale**2 / (self.symbols * USED)

    @cached_property
    def _pattern(self) -> tuple[Int, Int]:
        # RandomState, because its output is frozen: hosts and recordings must agree on it.
        rng = np.random.RandomState([2, self._task])
        bits = np.unpackbits(np.frombuffer(rng.bytes(-(-self._size // 8)), np.uint8))
        return 1 - 2 * bits[: self._size].view(np.int8), rng.permutation(self._shape[0])

    def spread(self, signal: Float) -> Float | Complex:
        """Return ``(..., symbols, USED)``: float32 with ``real``, and complex64 with ``iq``."""
        from dsp.update_kernels import flip_signs, interleave

        signs, order = self._pattern
        *rows, length = signal.shape
        if length > self._size:
            raise ValueError(f"{length} entries do not fit a spreader of {self._size}")
        rails = np.empty((math.prod(rows), self.symbols * self._per_symbol), np.float32)
        entries = np.require(signal, np.float32, ("C", "W")).reshape(len(rails), length)
        flip_signs(entries, signs, self._scale, rails)
        _transform(rails[:, : self._size].reshape(-1, *self._shape), inverse=False)
        interleave(rails, order, self._shape[1])
        symbols = rails.view(np.complex64) if self._mapping == "iq" else rails
        return symbols.reshape(*rows, -1, USED)

    def power(self, signal: Float) -> float:
        """Return the mean power of the symbols that ``spread`` would make."""
        return float(signal.dot(signal)) * self._power_per_energy

    def gather(self, symbols: Values, length: int) -> Float:
        """The inverse of ``spread``, for a model of this length."""
        from dsp.update_kernels import flip_signs

        signs, order = self._pattern
        symbols = np.ascontiguousarray(symbols).reshape(-1)
        rails = symbols.real if self._mapping == "real" else symbols.view(np.float32)
        mixed = np.empty(self._shape, np.float32)
        mixed[order] = rails[: self._size].reshape(self._shape)
        _transform(mixed, inverse=True)
        signal = mixed.reshape(-1)[:length]
        flip_signs(signal[None], signs, 1 / self._scale, signal[None])
        return signal


class Spread(NamedTuple):
    """These entries are to be spread. Spreading is linear, so a model may add them first."""

    spreader: Spreader
    entries: Float


def on_subcarriers(values: Kind, width: int = USED) -> Kind:
    """Return a vector as rows of this width, with zeros after its end."""
    return cast(Kind, np.pad(values, (0, -len(values) % width)).reshape(-1, width))


def symbols_of(signal: Spread | Float | Complex) -> Float | Complex:
    """Return a signal as ``(symbols, USED)``."""
    return signal.spreader.spread(signal.entries) if isinstance(signal, Spread) else signal
