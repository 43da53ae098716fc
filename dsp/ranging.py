"""The ranging sequence, which gives a device's time and frequency when neither is known.

It is an up-chirp, a down-chirp and the device's signature. A carrier offset moves the two chirps'
correlation peaks in opposite directions, so their mean is the time and their distance the offset.
No search over frequency is needed.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from dsp.arrays import Complex, Float
from dsp.detect import correlate
from dsp.ofdm import RMS, pseudo_random_phases

_PART = 1024
LENGTH = 3 * _PART
_BAND = 0.7
WIDEST_OFFSET = 0.2
"""In cycles per sample."""
_SIGNATURE_THRESHOLD = 20.0


@dataclass(frozen=True)
class Arrival:
    """Attributes:
    start: Of the sequence, in samples of the capture.
    offset: Of its carrier, in cycles per sample.
    strength: Of its signature, against the level of chance.
    """

    start: float
    offset: float
    strength: float


@cache
def _chirp() -> Complex:
    time = np.arange(_PART) - (_PART - 1) / 2
    return np.exp(1j * np.pi * _BAND / _PART * time**2).astype(np.complex64)


@cache
def _signature(device: int) -> Complex:
    spectrum = pseudo_random_phases(1000 + device, (_PART,))
    spectrum[np.abs(np.fft.fftfreq(_PART)) > _BAND / 2] = 0
    return np.asarray(np.fft.ifft(spectrum) * np.sqrt(_PART / _BAND), np.complex64)


def sequence(device: int) -> Complex:
    return np.concatenate([_chirp(), _chirp().conj(), _signature(device)]) * np.float32(RMS)


def find_arrivals(samples: Complex, devices: list[int]) -> dict[int, Arrival]:
    """Those of the devices whose sequences are in a capture, ``(channels, time)``."""
    ups, downs = correlate(samples, _chirp())[0], correlate(samples, _chirp().conj())[0]
    signatures = np.stack([_signature(device) for device in devices]).conj().T
    reach = round(2 * WIDEST_OFFSET * _PART / _BAND)
    unexplored = ups[: max(0, len(ups) - 2 * _PART - reach)].copy()
    found: dict[int, Arrival] = {}
    for _ in range(3 * len(devices) + 3):
        if len(found) == len(devices) or not unexplored.any():
            break
        up = int(unexplored.argmax())
        unexplored[max(0, up - 32) : up + 32] = 0
        near = up + _PART - reach
        down = near + int(downs[near : near + 2 * reach].argmax())
        early, late = _peak(ups, up), _peak(downs, down) - _PART
        start, offset = (early + late) / 2, (late - early) / 2 * _BAND / _PART
        tail = samples[:, round(start) + 2 * _PART :][:, :_PART]
        tail = tail * np.exp(-2j * np.pi * offset * np.arange(_PART))
        match = np.sum(np.abs(tail @ signatures) ** 2, axis=0) / (np.sum(np.abs(tail) ** 2) + 1e-30)
        best = int(match.argmax())
        if match[best] > _SIGNATURE_THRESHOLD and devices[best] not in found:
            found[devices[best]] = Arrival(start, offset, float(match[best]))
    return found


def _peak(power: Float, index: int) -> float:
    """The top of the parabola through three magnitudes."""
    if not 0 < index < len(power) - 1:
        return index
    before, top, after = np.sqrt(power[index - 1 : index + 2])
    return index + float(
        np.clip((after - before) / (4 * top - 2 * (before + after) + 1e-30), -1, 1)
    )
