"""From updates to unit-variance signals, and from the received sum back to their weighted mean."""

import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType

import numpy as np

from dsp.arrays import Bool, Float, Int

_CHUNK = 1 << 16
_DEEPEST_CANCELLING = 0.05
"""A mean that is weaker than this share of independent updates' cannot be told from the error."""
_SMALLEST_STD = 1e-36  # float32 cannot divide by less


@cache
def _kernels() -> ModuleType:
    """numba takes a moment to load, which reading a run's figures should not pay."""
    return importlib.import_module("dsp.update_kernels")


def moments(update: Float) -> tuple[float, float]:
    """Mean μ and standard deviation v of the entries. Neither is finite unless every entry is."""
    # Entries are taken less the first, so that a constant update has exactly v = 0.
    total, squares = _kernels().shifted_sums(np.ascontiguousarray(update, np.float32))
    mean = total / len(update)
    std = math.sqrt(max(squares / len(update) - mean * mean, 0.0))
    return float(update[0]) + mean, 0.0 if std < _SMALLEST_STD else std


def normalize(update: Float, mean: float, std: float, probes: Float | None = None) -> Float:
    """Return s = (g − μ)/v in float32, for v > 0, with any known entries after it."""
    tail = np.zeros(0, np.float32) if probes is None else probes
    signal: Float = _kernels().shift_and_scale(
        np.ascontiguousarray(update, np.float32), mean, std, tail
    )
    return signal


def probe_entries(devices: int, count: int) -> Float:
    """Return ``(devices, count)`` signs that every host knows. ``count`` is a power of two.

    Up to ``count`` neighbouring devices have orthogonal rows, so the errors of their weights add
    without cross terms, as those of long independent updates do.
    """
    from scipy.linalg import hadamard

    if not count:
        return np.zeros((devices, 0), np.float32)
    groups, rows = np.divmod(np.arange(devices), count)
    # RandomState, because its output is frozen: hosts and recordings must agree on it.
    signs = 1 - 2 * np.random.RandomState(3).randint(2, size=(groups[-1] + 1, count))
    return np.asarray(hadamard(count)[rows] * signs[groups], np.float32)


def judged_nmse(estimate: Float, probes: Float, known: Float) -> float | None:
    """Return the NMSE of an estimate, from the known entries that went through the air with it.

    Those entries are independent between devices. Real updates may be alike or may cancel, and then
    their mean is stronger or weaker by as much as the estimate is beside the entries that arrived.

    Args:
        probes: These are the known entries as they arrived, and ``known`` as they should have.
    """
    error, power = (energy / max(len(known), 1) for energy in energies(probes, known))
    if not power:
        return None
    surplus = _mean_square(estimate) - _mean_square(probes)
    # So few entries show their own power only roughly. The more error, the more sigmas are ignored.
    chance = math.sqrt((4 * power + 2 * error) * error / len(probes)) * 2 * error / power
    surplus = math.copysign(max(abs(surplus) - chance, 0), surplus)
    return error / max(power + surplus, _DEEPEST_CANCELLING * power)


def _mean_square(values: Float) -> float:
    mean, std = moments(values)
    return mean**2 + std**2


def weighted_mean(updates: Sequence[Float], weights: Float) -> Float:
    """Return Σ α·g in float32, without a copy of all the updates."""
    from scipy.linalg.blas import saxpy

    total = updates[0] * np.float32(weights[0])
    for update, weight in zip(updates[1:], weights[1:], strict=True):
        total = saxpy(update, total, a=weight)
    return total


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

    @cached_property
    def senders(self) -> list[int]:
        """The devices that have something to transmit."""
        devices: list[int] = np.flatnonzero(self.samples * self.stds).tolist()
        return devices

    @cached_property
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


def energies(estimate: Float | None, exact: Float) -> tuple[float, float]:
    """Return ‖estimate − exact‖² and ‖exact‖². No estimate counts as one of zero."""
    error = power = 0.0
    for first in range(0, len(exact), _CHUNK):
        part = exact[first : first + _CHUNK].astype(np.float64)
        power += float(part @ part)
        if estimate is not None:
            part -= estimate[first : first + _CHUNK]
        error += float(part @ part)
    return error, power
