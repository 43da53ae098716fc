"""Find a known waveform in a capture."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from dsp.arrays import Complex, Float, Int
from dsp.kernels import Rails, kernel
from dsp.signals import Signals, rails_of

_TEMPLATES_PER_BLOCK, _BLOCKS_AT_ONCE = 8, 4
_QUIET = 1e-4
"""Below this share of a capture's strongest stretch, a match may be nothing but rounding."""
_STEP = 32
_RISE = 4.0
"""The mean power of 32 samples of noise passes four times its own mean once in 10²⁴ times."""
_CLEAR_MATCH = 0.1
"""A match that explains this share of the energy under it is the frame. Chance explains 1/544."""


def correlate(samples: Complex, template: Complex) -> tuple[Float, Float]:
    """For each start at which the template fits: the match's power, and the energy under it.

    Both are summed over the channels. Their ratio is about one on noise, and the template's length
    on a perfect match.
    """
    length, starts = len(template), samples.shape[1] - len(template) + 1
    size = fft.next_fast_len(min(samples.shape[1], _TEMPLATES_PER_BLOCK * length), real=True)
    matched = fft.fft(template / np.linalg.norm(template), size).conj().astype(np.complex64)
    match, energy, hop = np.empty(starts, np.float32), np.empty(starts), size - length + 1
    for first in range(0, starts, _BLOCKS_AT_ONCE * hop):  # overlap-save, which stays in the cache
        count = min(_BLOCKS_AT_ONCE * hop, starts - first)
        part = samples[:, first : first + count + length - 1]
        blocks = sliding_window_view(np.pad(part, ((0, 0), (0, -count % hop))), size, axis=1)
        found = fft.ifft(fft.fft(blocks[:, ::hop]) * matched, overwrite_x=True)[..., :hop]
        match[first : first + count] = np.sum(found.real**2 + found.imag**2, axis=0).ravel()[:count]
        running = np.cumsum(np.r_[0, np.sum(part.real**2 + part.imag**2, axis=0)], dtype=np.float64)
        energy[first : first + count] = (running[length:] - running[:-length]) / length
    return match, energy


def find_preamble(samples: Complex, preamble: Complex, offset: float) -> int | None:
    """Where the preamble begins in ``(channels, time)``, at this offset in cycles per sample."""
    turned = preamble * np.exp(2j * np.pi * offset * np.arange(len(preamble)))
    match, energy = correlate(samples, turned)
    ratio = match / (energy + _QUIET * energy.max() + 1e-30)
    start, channels = int(ratio.argmax()), len(samples)
    by_chance = 1.4 * (1 + 6 / np.sqrt(channels) + 18 / channels)
    return start if ratio[start] > by_chance else None


def find_preambles(
    captures: Sequence[Complex], preamble: Complex, offsets: Float, noise: Float
) -> list[int | None]:
    """Return `find_preamble` of each radio's capture.

    A strong frame begins where the power first rises, so all radios look there together. Only one
    that finds no clear match there searches its whole capture.

    Args:
        noise: This is each radio's noise power per sample, summed over its channels.
    """
    length, sizes = len(preamble), [len(samples) for samples in captures]
    # The window also holds any later burst that overlaps the first preamble, and may match better.
    width = min(2 * length + 3 * _STEP, *(samples.shape[1] for samples in captures))
    firsts, peaks = _rises(captures, noise, width)
    near = np.concatenate([c[:, at : at + width] for c, at in zip(captures, firsts, strict=True)])
    angles = (2 * np.pi * np.outer(offsets, np.arange(length))).astype(np.float32)
    turned = preamble * (np.cos(angles) + 1j * np.sin(angles))
    size, rows = fft.next_fast_len(width, real=True), np.cumsum(sizes) - sizes
    matched = np.repeat(fft.fft(turned, size).conj(), sizes, axis=0)
    match = fft.ifft(fft.fft(near, size) * matched, overwrite_x=True)[:, : width - length + 1]
    running = np.cumsum(np.pad(_power(near, rows), ((0, 0), (1, 0))), axis=1, dtype=np.float64)
    energy = running[:, length:] - running[:, :-length] + _QUIET * length * peaks[:, None]
    share = _power(match, rows) / (energy * np.vdot(preamble, preamble).real + 1e-30)
    places = share.argmax(axis=1).tolist()
    return [
        firsts[radio] + place
        if share[radio, place] > _CLEAR_MATCH and 0 < place < width - length
        else find_preamble(captures[radio], preamble, float(offsets[radio]))
        for radio, place in enumerate(places)
    ]


@kernel
def _step_powers(table: Int, radio_of: Int, out: Rails) -> None:
    """Add the mean power in each step of each channel to its radio's row."""
    for port in range(len(table)):
        rails, row = rails_of(table, port), out[radio_of[port]]
        for step in range(len(rails) // (2 * _STEP)):
            part, total = rails[2 * _STEP * step : 2 * _STEP * (step + 1)], np.float32(0)
            for at in range(2 * _STEP):
                total += part[at] * part[at]
            row[step] += total / np.float32(_STEP)


def _rises(captures: Sequence[Complex], noise: Float, width: int) -> tuple[list[int], Float]:
    """Return where each radio's window must begin to hold its first rise in power, and its peak."""
    sizes, lengths = np.array([samples.shape for samples in captures]).T
    powers = np.zeros((len(sizes), lengths.max() // _STEP), np.float32)
    ports = Signals.of_rows(captures)
    _step_powers(ports.table, np.arange(len(sizes)).repeat(sizes), powers)
    peaks = powers.max(axis=1)
    firsts = np.argmax(powers > np.maximum(_RISE * noise, _QUIET * peaks)[:, None], axis=1)
    return np.clip(_STEP * (firsts - 1) - _STEP // 2, 0, lengths - width).tolist(), peaks


def _power(samples: Complex, first_rows: Int) -> Float:
    """Return the power of each radio's channels together."""
    power = samples.real**2 + samples.imag**2
    return np.array([part.sum(axis=0) for part in np.split(power, first_rows[1:])])
