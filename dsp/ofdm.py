"""OFDM symbols with a cyclic prefix, an empty DC region and a known phase on every subcarrier."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import fft

from dsp.arrays import Complex, Float, Int, Values
from dsp.transforms import in_place

RMS = 0.18
"""This is the power limit, as a share of full scale. It leaves 18 dB for peaks on each rail."""
_ROWS = 509
_LONGEST_SYMBOL = 1 << 14
_SYMBOLS_AT_ONCE = 512
"""So many symbols stay in the cache from their bins to their prefixes."""


@dataclass(frozen=True)
class Numerology:
    """These are the dimensions of an OFDM symbol and of its pilots.

    Attributes:
        prefix: The cyclic prefix has this many samples.
        combs: At most this many pilot combs share a symbol. Fewer resolve longer echoes.
        most_bands: The receiver may cut the spectrum into this many bands. With one, it takes the
            channel to be flat.
        fft: A symbol has this many samples without its prefix.
        inner, outer: The subcarriers from ±``inner`` up to but not including ±``outer`` are used.
    """

    prefix: int = 16
    combs: int = 12
    most_bands: int = 1
    fft: int = 256
    inner: int = 4
    outer: int = 100

    def __post_init__(self) -> None:
        fits = 0 < self.inner < self.outer <= self.fft // 2 and 0 < self.combs <= self.used // 8
        if not (fits and 0 < self.prefix <= self.fft <= _LONGEST_SYMBOL and self.most_bands > 0):
            raise ValueError(f"no symbol has the dimensions {self}")

    @property
    def symbol_samples(self) -> int:
        return self.fft + self.prefix

    @property
    def used(self) -> int:
        """This many subcarriers are in use. The lower half of them come first."""
        return 2 * (self.outer - self.inner)

    @property
    def frequencies(self) -> Float:
        """Return the used subcarriers' frequencies, in cycles per sample."""
        return np.asarray(
            np.r_[1 - self.outer : 1 - self.inner, self.inner : self.outer] / self.fft
        )

    @property
    def first_bins(self) -> tuple[int, int]:
        """The lower and the upper half of the used subcarriers begin at these bins."""
        return self.fft + 1 - self.outer, self.inner

    @property
    def scale(self) -> float:
        """A bin of this size on every used subcarrier gives samples at ``RMS``."""
        return float(RMS * self.fft / self.used**0.5)

    @property
    def early(self) -> int:
        """A path may arrive this many samples early. The rest of the prefix is for late ones."""
        return min(self.prefix // 2, max(8, self.prefix // 4))

    @property
    def noise_per_sample(self) -> float:
        """White noise of this power gives a unit symbol 0 dB of SNR on its subcarrier."""
        return RMS**2 * self.fft / self.used


NARROWBAND = Numerology()
"""A frame that names no numerology has this one. The link's differ from it only in their first
three fields, so the constants below hold for them too. ``SYMBOL`` is only the shortest."""
FFT, SYMBOL, USED = NARROWBAND.fft, NARROWBAND.symbol_samples, NARROWBAND.used
FREQUENCIES, NOISE_PER_SAMPLE = NARROWBAND.frequencies, NARROWBAND.noise_per_sample


def pseudo_random_phases(label: int, shape: tuple[int, ...]) -> Complex:
    """Return unit phasors that are the same on every host and in every numpy release."""
    angles = np.random.RandomState(label).random_sample(shape)
    return np.asarray(np.exp(2j * np.pi * angles), np.complex64)


@cache
def _scrambling(used: int, sending: bool) -> Float:
    """Return the known phases of the subcarriers as rails, or those that undo them."""
    if sending:
        return pseudo_random_phases(1, (_ROWS, used)).view(np.float32)
    return _scrambling(used, True).view(np.complex64).conj().view(np.float32)


@cache
def _receiving_gains(numerology: Numerology) -> Float:
    # The window opens inside the prefix, so timing may be off in either direction.
    delay = np.exp(2j * np.pi * numerology.frequencies * numerology.early)
    return _rails(delay / numerology.scale)


def _rails(values: Values) -> Float:
    """Return complex values as interleaved float32, and real ones as they are."""
    kind = np.complex64 if values.dtype.kind == "c" else np.float32
    return np.require(values, kind, ("C", "W")).view(np.float32)


class Symbols(NamedTuple):
    """Some of a burst's symbols, ``(count, used)``, go to these rising places in it.

    They are multiplied by ``gains``, which is one number or one for each band.
    """

    places: Int
    values: Values
    gains: Complex | complex = 1.0


def modulate(grid: Values, first: int, numerology: Numerology = NARROWBAND) -> Complex:
    """Return the samples of the symbols ``(count, used)``. Unit symbols come out at ``RMS``.

    Args:
        first: The first symbol has this number, which picks the subcarriers' phases. They keep real
            symbols from making a signal whose I and Q rails depend on each other.
    """
    samples = np.empty(len(grid) * numerology.symbol_samples, np.complex64)
    modulate_into(samples, [Symbols(np.arange(len(grid)), grid)], first, numerology)
    return samples


def modulate_into(
    samples: Complex, parts: Sequence[Symbols], first: int, numerology: Numerology
) -> None:
    """``modulate`` into contiguous complex64 samples, from parts that together fill them."""
    from dsp.ofdm_kernels import fill_bins

    prefix, used = numerology.prefix, numerology.used
    symbols = samples.reshape(-1, numerology.symbol_samples)
    bounds, prepared = range(0, len(symbols) + _SYMBOLS_AT_ONCE, _SYMBOLS_AT_ONCE), []
    for places, values, gains in parts:
        if values.shape != (len(places), used):
            raise ValueError(f"{len(places)} symbols cannot be filled from shape {values.shape}")
        if len(places) and places[-1] >= len(symbols):
            raise ValueError(f"{len(samples)} samples have no room for symbol {places[-1]}")
        by_band = np.ravel(gains) * complex(numerology.scale)
        each = _rails(by_band.repeat(used // by_band.size).reshape(used))
        prepared.append((_rails(values), each, places, places.searchsorted(bounds).tolist()))
    phases, (lower, upper) = _scrambling(used, True), numerology.first_bins
    for piece, (begin, end) in enumerate(pairwise(bounds)):
        for values, each, places, cuts in prepared:
            if (own := slice(cuts[piece], cuts[piece + 1])).start == own.stop:
                continue
            where = first, places[own], prefix + lower, prefix + upper
            fill_bins(values[own], each, phases, *where, symbols.view(np.float32))
        bodies = symbols[begin:end, prefix:]
        in_place(fft.ifft, bodies)
        symbols[begin:end, :prefix] = bodies[:, -prefix:]


def demodulate(samples: Complex, numbers: Int, numerology: Numerology = NARROWBAND) -> Complex:
    """Undo ``modulate``, from ``(rows, count · symbol_samples)`` to ``(rows, count, used)``.

    Args:
        numbers: These are the symbols' numbers.
    """
    from dsp.ofdm_kernels import read_bins

    symbols = samples.reshape(len(samples), len(numbers), numerology.symbol_samples)
    bins = fft.fft(symbols[..., numerology.prefix - numerology.early :][..., : numerology.fft])
    grid = np.empty((len(samples), len(numbers), numerology.used), np.complex64)
    read_bins(
        _rails(bins.reshape(-1, numerology.fft)),
        _receiving_gains(numerology),
        _scrambling(numerology.used, False),
        numbers,
        *numerology.first_bins,
        grid.reshape(-1, numerology.used).view(np.float32),
    )
    return grid
