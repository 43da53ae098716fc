"""Take DC and tones out of a capture, and measure its noise. It must begin with silence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from dsp.arrays import Complex, Float
from dsp.threads import in_parallel

SILENCE = 256
"""Samples at the start of every capture in which no device transmits."""

_WINDOW = np.hanning(SILENCE).astype(np.float32)
_TONE_OVER_MEDIAN = 28.0
"""One bin of one channel's noise passes this about once in 2²⁸ times."""
_MOST_TONES = 3
_TONE_BLOCK = 2048


@dataclass(frozen=True)
class Background:
    """This is what a radio heard while nobody sent.

    Attributes:
        noise: This is each channel's power per sample.
        tones: These frequencies were removed, in cycles per sample.
    """

    noise: Float
    tones: tuple[float, ...]


def clean(samples: Complex) -> Background:
    """Clean one radio's ``(channels, time)`` in place."""
    return clean_all([samples])[0]


def clean_all(captures: Sequence[Complex]) -> list[Background]:
    """Clean several radios' captures in place. Most have no tone, so all are examined at once."""
    edges = np.cumsum([0, *map(len, captures)])
    offsets, noise, spectra = _listen(np.concatenate([each[:, :SILENCE] for each in captures]))
    spectra = np.add.reduceat(spectra, edges[:-1])
    has_line = spectra.max(axis=1) > _TONE_OVER_MEDIAN * np.median(spectra, axis=1)
    backgrounds = []
    for radio, samples in enumerate(captures):
        own = slice(edges[radio], edges[radio + 1])
        tones = _cancel_tones(samples) if has_line[radio] else ()
        if tones:
            offsets[own], noise[own], _ = _listen(samples[:, :SILENCE])
        backgrounds.append(Background(noise[own], tones))
    rows = [row for samples in captures for row in samples]
    clear = np.abs(offsets) ** 2 > 16 * noise / SILENCE  # four times its own uncertainty

    def centre(port: int) -> None:
        rows[port] -= offsets[port]

    in_parallel(centre, np.flatnonzero(clear).tolist(), len(rows[0]))
    return backgrounds


def _listen(silence: Complex) -> tuple[Complex, Float, Float]:
    """Return each channel's DC, and the power and the spectrum of the rest."""
    offsets = silence @ _WINDOW / _WINDOW.sum()
    rest = silence - offsets[:, None]
    noise = np.mean(np.abs(rest) ** 2, axis=1, dtype=np.float64)
    return offsets, np.asarray(noise), np.abs(fft.fft(rest * _WINDOW)) ** 2


def _cancel_tones(samples: Complex) -> tuple[float, ...]:
    tones: list[float] = []
    while len(tones) < _MOST_TONES:
        spectrum = _listen(samples[:, :SILENCE])[2].sum(axis=0)
        for tone in tones:  # what is left of it is not another tone
            spectrum[(round(tone * SILENCE) + np.arange(-2, 3)) % SILENCE] = 0
        line = int(spectrum.argmax())
        if spectrum[line] <= _TONE_OVER_MEDIAN * np.median(spectrum):
            break
        # The notch also takes a share of the signal, which is worse than a faint LO leak.
        if spectrum[line] / _WINDOW.sum() ** 2 < 4 * np.sum(np.var(samples, axis=1)) / _TONE_BLOCK:
            break
        tones.append(_cancel_tone(samples, line / SILENCE))
    return tuple(tones)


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
