"""One radio's crystal and LO, as functions of true time."""

import numpy as np

from dsp.arrays import Float
from dsp.noise import first_draw, stream
from hw.emulator.settings import Impairments

_DRIFT_PERIODS_S = np.array([47.0, 131.0, 419.0])


class Oscillator:
    """The crystal runs fast by ``error(t)``, which moves the sample clock and the carrier alike.

    Its drift is a sum of slow sinusoids, so that any time can be evaluated without history.
    """

    def __init__(self, impairments: Impairments, seed: int, *label: str | int) -> None:
        self._impairments, self._seed, self._label = impairments, seed, label
        rng = stream(seed, "crystal", *label)
        self._rates = 2 * np.pi / _DRIFT_PERIODS_S
        self._swings = impairments.drift_ppm_per_s * 1e-6 * np.sqrt(2 / 3) / self._rates
        self._offsets = rng.uniform(0, 2 * np.pi, 3)
        self._mean = rng.uniform(-1, 1) * max(0, impairments.crystal_ppm * 1e-6 - sum(self._swings))
        self.tunings = 0

    def error(self, time_s: Float | float) -> Float:
        """Fractional frequency error."""
        angles = np.multiply.outer(time_s, self._rates) + self._offsets
        return np.asarray(self._mean + np.sin(angles) @ self._swings)

    def gained_s(self, time_s: Float | float) -> Float:
        """How far the radio's own time is ahead: the integral of ``error``."""
        if not self._impairments.drift_ppm_per_s:
            return np.asarray(self._mean * np.asarray(time_s))
        angles = np.multiply.outer(time_s, self._rates) + self._offsets
        wander = (np.cos(self._offsets) - np.cos(angles)) @ (self._swings / self._rates)
        return np.asarray(self._mean * np.asarray(time_s) + wander)

    def true_time_s(self, own_s: Float | float) -> Float:
        """The inverse of ``t + gained_s(t)``."""
        time_s: Float = np.asarray(own_s) / (1 + self._mean)
        for _ in range(2):
            time_s = time_s + (own_s - time_s - self.gained_s(time_s))
        return time_s

    @property
    def lo_cycles(self) -> float:
        """The phase at which the LO locked. Each tuning draws a new one."""
        share = first_draw(self._seed, "lo", *self._label, self.tunings)
        return (2 * share - 1) * self._impairments.lo_phase_deg / 360

    def carrier_cycles(self, time_s: Float, frequency_hz: float) -> Float:
        """Phase of the LO against a perfect one, at evenly spaced times."""
        cycles: Float = frequency_hz * self.gained_s(time_s) + self.lo_cycles
        if self._impairments.phase_noise_deg:
            cycles = cycles + self._phase_noise_cycles(time_s)
        return cycles

    def _phase_noise_cycles(self, time_s: Float) -> Float:
        """First-order low-pass Gaussian noise: what a phase-locked loop leaves."""
        rng = stream(self._seed, "phase noise", *self._label, round(time_s[0] * 1e9))
        step_s = time_s[1] - time_s[0] if len(time_s) > 1 else np.inf
        memory = np.exp(-2 * np.pi * self._impairments.phase_noise_hz * step_s)
        reach = int(np.clip(-9 / np.log(max(memory, 1e-9)), 1, 1 << 16))
        response = memory ** np.arange(reach)
        white = rng.standard_normal(len(time_s) + reach - 1)
        scale = self._impairments.phase_noise_deg / 360 / np.linalg.norm(response)
        return np.asarray(scale * np.convolve(white, response, "valid"))
