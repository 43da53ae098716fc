"""From updates to unit-variance signals, and from the received sum back to their weighted mean."""

import math
from dataclasses import dataclass

import numpy as np

from dsp.arrays import Bool, Float, Int

_CHUNK = 1 << 16
_SMALLEST_STD = 1e-36  # float32 cannot divide by less


def moments(update: Float) -> tuple[float, float]:
    """Mean μ and standard deviation v of the entries. Neither is finite unless every entry is."""
    total = squares = 0.0
    shift = float(update[0])  # so that a constant update has exactly v = 0
    with np.errstate(invalid="ignore"):
        for first in range(0, len(update), _CHUNK):
            part = np.subtract(update[first : first + _CHUNK], shift, dtype=np.float64)
            total += float(part.sum())
            squares += float(part @ part)
    mean = total / len(update)
    std = float(np.sqrt(np.maximum(squares / len(update) - mean * mean, 0.0)))
    return shift + mean, 0.0 if std < _SMALLEST_STD else std


def normalize(update: Float, mean: float, std: float) -> Float:
    """s = (g − μ)/v in float32, for v > 0."""
    signal = np.subtract(update, np.float32(mean), dtype=np.float32)
    signal /= np.float32(std)
    return signal


@dataclass(frozen=True)
class Reports:
    """What the devices said over the control link. Each array has an entry for every device.

    Attributes:
        samples: Size of its data set, or zero if it takes no part.
    """

    task_of: Int
    samples: Float
    means: Float
    stds: Float

    @property
    def senders(self) -> list[int]:
        """The devices that have something to transmit."""
        return [int(device) for device in np.flatnonzero(self.samples * self.stds)]

    @property
    def amplitudes(self) -> Float:
        """√p = c·α·v, where each task's c puts its strongest device at the power limit."""
        strength = self.samples * self.stds
        strongest = np.zeros(self.task_of.max() + 1)
        np.maximum.at(strongest, self.task_of, strength)
        return np.asarray(strength / np.where(strength > 0, strongest[self.task_of], 1))

    def summed(self, task: int, heard: list[int]) -> Bool:
        """Who is in the task's estimate: those heard, and those whom μ describes whole."""
        counts = self.stds == 0
        counts[heard] = True
        return np.asarray(counts & (self.samples > 0) & (self.task_of == task))

    def weights(self, task: int, heard: list[int]) -> Float:
        """α of every device in the task's estimate. They sum to one, unless nobody is in it."""
        samples = self.samples * self.summed(task, heard)
        return np.asarray(samples / max(samples.sum(), 1))

    def restore(self, task: int, heard: list[int], received: Float) -> Float:
        """The weighted mean update, from an estimate of Σ √p·s over the task's devices heard."""
        strongest = np.max(self.samples * self.stds * (self.task_of == task))
        scale = strongest / max(self.samples @ self.summed(task, heard), 1)
        estimate = received * np.float32(scale)
        estimate += np.float32(self.weights(task, heard) @ self.means)
        return estimate


def nmse_db(error: float, power: float) -> float | None:
    """Of pooled energies. ``None`` where either is zero, since no figure in dB exists."""
    return 10 * math.log10(error / power) if error > 0 and power > 0 else None


def energies(estimate: Float, exact: Float) -> tuple[float, float]:
    """‖estimate − exact‖² and ‖exact‖²."""
    error = power = 0.0
    for first in range(0, len(exact), _CHUNK):
        part = exact[first : first + _CHUNK].astype(np.float64)
        power += float(part @ part)
        part -= estimate[first : first + _CHUNK]
        error += float(part @ part)
    return error, power
