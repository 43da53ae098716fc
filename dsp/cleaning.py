"""Take DC and tones out of a capture, and measure its noise. It must begin with silence."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from dsp.arrays import Complex, Float

SILENCE = 256
"""Samples at the start of every capture in which no device transmits."""

_TONE_OVER_MEDIAN = 28.0
_MOST_TONES = 3
_TONE_BLOCK = 2048


@dataclass(frozen=True)
class Background:
    """Attributes:
    noise: Power per sample of each channel.
    tones: Frequencies that were removed, in cycles per sample.
    """

    noise: Float
    tones: tuple[float, ...]


def clean(samples: Complex) -> Background:
    """Clean one radio's ``(channels, time)`` in place."""
    window = np.hanning(SILENCE).astype(np.float32)
    silence = samples[:, :SILENCE]
    tones: list[float] = []
    while True:
        offsets = silence @ window / window.sum()
        rest = silence - offsets[:, None]
        spectrum = np.sum(np.abs(fft.fft(rest * window)) ** 2, axis=0)
        for tone in tones:  # what is left of it is not another tone
            spectrum[(round(tone * SILENCE) + np.arange(-2, 3)) % SILENCE] = 0
        line = int(spectrum.argmax())
        if len(tones) == _MOST_TONES or spectrum[line] <= _TONE_OVER_MEDIAN * np.median(spectrum):
            break
        # The notch also takes a share of the signal, which is worse than a faint LO leak.
        if spectrum[line] / window.sum() ** 2 < 4 * np.sum(np.var(samples, axis=1)) / _TONE_BLOCK:
            break
        tones.append(_cancel_tone(samples, line / SILENCE))
    noise = np.mean(np.abs(rest) ** 2, axis=1, dtype=np.float64)
    for channel in np.flatnonzero(np.abs(offsets) ** 2 > 16 * noise / SILENCE):
        samples[channel] -= offsets[channel]
    return Background(np.asarray(noise), tuple(tones))


def _cancel_tone(samples: Complex, near: float) -> float:
    """Subtract the tone through a notch far narrower than a subcarrier."""
    size = 1 << 16
    spectrum = np.sum(np.abs(fft.fft(samples[:4, : size // 2], size)) ** 2, axis=0)
    candidates = round(near * size) + np.arange(-size // SILENCE, size // SILENCE)
    frequency = (candidates[spectrum[candidates % size].argmax()] / size + 0.5) % 1 - 0.5
    time = np.arange(samples.shape[1])
    tone = np.exp(2j * np.pi * frequency * time).astype(np.complex64)
    edges = np.linspace(0, len(time), max(1, len(time) // _TONE_BLOCK) + 1).astype(int)
    for row in samples:
        levels = np.add.reduceat(row * tone.conj(), edges[:-1]) / np.diff(edges)
        row -= np.interp(time, (edges[:-1] + edges[1:]) / 2, levels) * tone
    return float(frequency)
