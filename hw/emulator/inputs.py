"""What reaches one receive radio: all that is radiated, through the channel and the bank."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dsp.arrays import Bool, Complex
from dsp.kernels import Rails
from dsp.noise import complex_normal, stream
from dsp.ofdm import NOISE_PER_SAMPLE, RMS
from dsp.signals import Signals
from hw.channel.propagation import Propagation
from hw.emulator.cable import CABLE_GAIN
from hw.emulator.errors import DROOP_REACH, droop
from hw.emulator.field import Field

if TYPE_CHECKING:
    from hw.emulator.air import EmulatedAir


class Inputs:
    """A radio's ports during one capture. The bank is folded into the channel.

    Args:
        weights: Of the bank in each of its steps, ``(steps, chains, elements)``, if there is one.
        gains: Of each port.
        dead: The ports that have their noise and no signal.

    Attributes:
        noise_var: It is ``(steps, ports)``.
        direct: Each port is a plain sum of the sources, so no signal need be made for it.
    """

    def __init__(
        self,
        air: EmulatedAir,
        field: Field,
        ports: slice,
        weights: Complex | None,
        gains: Complex,
        dead: Bool,
        droop_db: float,
    ) -> None:
        self._air, self._field, self._ports, self._droop_db = air, field, ports, droop_db
        self._weights, self._gains, channel = weights, gains * ~dead, air.channel
        self.direct = channel.flat and not (channel.moving or droop_db or air.faults.tones)
        self._paths = self._fold(channel.taps(0.0)[0] if self.direct else channel.paths)
        self._propagations = [
            Propagation(replace(channel, paths=paths), air.rate_hz)
            for paths in (() if self.direct else self._paths)
        ]
        power = np.abs(gains[None]) ** 2 * (NOISE_PER_SAMPLE * 10 ** (-air.snr_db / 10))
        if weights is not None:
            power = power * np.sum(np.abs(weights[:, ports]) ** 2, axis=2)
        self.noise_var: Rails = power.astype(np.float32)

    def signals(self, step: int, first: int, stop: int) -> tuple[Signals, Complex]:
        """Return signals that cover a span of true time, and their gains at each port.

        Where the gains have no columns, each signal is already a port's.
        """
        if self.direct:
            return self._field.signals, self._paths[step]
        propagation, reach = self._propagations[step], DROOP_REACH if self._droop_db else 0
        before, after = propagation.before + reach, propagation.after + reach
        as_they_are = np.empty((len(self._gains), 0), np.complex64)
        if not self._air.faults.tones:
            first, stop = (
                max(first, self._field.start - after),
                min(stop, self._field.stop + before),
            )
        if first >= stop:
            return Signals([]), as_they_are
        samples = propagation(self._field.window(first - before, stop + after), first - reach)
        self._add_tones(step, samples, first - reach)
        if reach:
            samples = droop(samples, self._droop_db)[:, 2 * reach : -2 * reach]
        return Signals([(0, first, samples)]), as_they_are

    def _add_tones(self, step: int, samples: Complex, first: int) -> None:
        air, count = self._air, samples.shape[1]
        for index, tone in enumerate(air.faults.tones):
            rng = stream(air.layout.seed, "tone", index, air.round)
            arrival = complex_normal(rng, (air.channel.paths.shape[2], 1))
            cycles = tone.offset_hz / air.rate_hz * np.arange(first, first + count)
            wave = RMS * 10 ** (tone.power_db / 20) * np.exp(2j * np.pi * cycles)
            if air.cable:
                arrival *= CABLE_GAIN / np.abs(arrival)
            samples += self._fold(arrival)[step] * wave.astype(np.complex64)

    def _fold(self, paths: Complex) -> Complex:
        """From ``(..., antennas, sources)``, return ``(steps, ..., ports, sources)``."""
        weights, ports = self._weights, self._ports
        if weights is None:
            at_ports = paths[None, ..., ports, :]
        else:
            sub_arrays = paths.reshape(*paths.shape[:-2], *weights.shape[1:], -1)[..., ports, :, :]
            at_ports = np.moveaxis(weights[:, ports].swapaxes(0, 1) @ sub_arrays, -2, 0)
        return np.ascontiguousarray(at_ports * self._gains[:, None], np.complex64)
