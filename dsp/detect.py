"""Find a known waveform in a capture."""

import numpy as np
from scipy import fft

from dsp.arrays import Complex, Float


def correlate(samples: Complex, template: Complex) -> tuple[Float, Float]:
    """For each start at which the template fits: the match's power, and the energy under it.

    Both are summed over the channels. Their ratio is about one on noise, and the template's length
    on a perfect match.
    """
    length, size = len(template), fft.next_fast_len(samples.shape[1])
    matched = fft.fft(template / np.linalg.norm(template), size).conj().astype(np.complex64)
    match = fft.ifft(fft.fft(samples, size) * matched, overwrite_x=True)
    match = match[:, : samples.shape[1] - length + 1]
    power = np.sum(samples.real**2 + samples.imag**2, axis=0)
    running = np.concatenate([[0], np.cumsum(power, dtype=np.float64)])
    return np.sum(match.real**2 + match.imag**2, axis=0), (
        running[length:] - running[:-length]
    ) / length


def find_preamble(samples: Complex, preamble: Complex, offset: float) -> int | None:
    """Where the preamble begins in ``(channels, time)``, at this offset in cycles per sample."""
    turned = preamble * np.exp(2j * np.pi * offset * np.arange(len(preamble)))
    match, energy = correlate(samples, turned)
    ratio = match / (energy + 1e-4 * energy.max() + 1e-30)
    start, channels = int(ratio.argmax()), len(samples)
    by_chance = 1.4 * (1 + 6 / np.sqrt(channels) + 18 / channels)
    return start if ratio[start] > by_chance else None
