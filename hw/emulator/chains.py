"""The analog side of an emulated radio: from DAC to antenna, and from antenna to ADC.

The emulated driver and the virtual radios both sit on these.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from dsp import frontend
from dsp.arrays import Complex, Float
from dsp.noise import first_draw, stream
from dsp.resample import REACH, SEGMENT, filter_bank, knots, warp
from dsp.resample_kernels import TILE
from dsp.threads import in_parallel
from hw.emulator import kernels
from hw.emulator.capture_kernel import capture
from hw.emulator.errors import DROOP_REACH, chain_errors, droop
from hw.emulator.inputs import Inputs
from hw.emulator.memory import CaptureMemory
from hw.emulator.oscillator import Crystal, Oscillator
from hw.layout import RadioPlan

if TYPE_CHECKING:
    from hw.emulator.air import EmulatedAir

RX_LEVEL = 0.15
"""ADC amplitude over DAC amplitude, at the planned gains and unit channel gain."""
_CHUNK_SAMPLES, _LONGEST_CHUNK = 1 << 18, 1 << 15
"""Over all the rows that are worked on at once, and in one row, so that they stay in the cache."""


class _Chains:
    """The channels of one radio in one direction.

    Attributes:
        impairments: The bench's, with this radio's own phase noise and compression.
        gain_db: Per channel. The stated SNR holds at the planned gain.
    """

    def __init__(self, air: EmulatedAir, plan: RadioPlan, role: str, crystal: Crystal) -> None:
        self.air, self.plan, self.role = air, plan, role
        stated = air.layout.impairments.stated(role, plan.index)
        own = stated.model_dump(include={"phase_noise_deg", "compression"}, exclude_none=True)
        self.impairments = spec = air.layout.impairments.model_copy(update=own)
        self.oscillator = Oscillator(crystal, spec, air.layout.seed, role, plan.index)
        self.gain_db = np.full(len(plan.channels), plan.gain_db)
        self.errors = chain_errors(spec, stated, plan, role, self.stream("chains"))
        self._mirrored = stated.mirrored
        self._in_step = not (
            spec.start_spread_s
            or spec.capture_jitter_s
            or spec.lo_phase_deg
            or spec.phase_noise_deg
            or spec.converter_offset_hz
            or self.errors.delay_s.any()
        )

    @property
    def on_true_grid(self) -> bool:
        """Whether its samples fall on those of true time, with a perfect carrier."""
        return self._in_step and self.oscillator.crystal.exact and not self.air.centre

    @property
    def _delay_reach(self) -> int:
        return math.ceil(float(max(map(abs, self.errors.delay_s.tolist()))) * self.air.rate_hz)

    def stream(self, purpose: str, *labels: int) -> np.random.Generator:
        return stream(self.air.layout.seed, purpose, self.role, self.plan.index, *labels)

    def _draw(self, purpose: str, *labels: int) -> float:
        return first_draw(self.air.layout.seed, purpose, self.role, self.plan.index, *labels)

    def retune(self) -> None:
        """Let the LO lock anew, at another phase."""
        self.oscillator.tunings += 1

    @property
    def origin(self) -> float:
        """The sample count at true time zero."""
        return 0.0 if self.on_true_grid else self._draw("origin")

    def count_at(self, time_s: float) -> float:
        """The radio's sample count at a true time."""
        own_s = time_s + self.oscillator.crystal.gained_s(time_s)
        return own_s * self.air.rate_hz + self.origin

    def time_of(self, count: float) -> float:
        """The true time of a sample count."""
        own_s = (count - self.origin) / self.air.rate_hz
        return own_s - self.oscillator.crystal.gained_s(own_s, own=True)

    def _clock(self, first: int, count: int, own: bool) -> tuple[Float, Float, float]:
        """What the radio's clock does to ``count`` samples of true time, or of its ``own``.

        Returns:
            The place of each of their ``knots`` on the other grid, the LO's phase there in cycles,
            and its frequency in cycles per sample.
        """
        rate_hz, carrier_hz, origin = self.air.rate_hz, self.air.layout.frequency_hz, self.origin
        places, step_s = knots(count) + (first - origin * own), SEGMENT / rate_hz
        oscillator = self.oscillator
        gained_s = oscillator.crystal.gained_along_s(
            places[0] / rate_hz, step_s, len(places) + 1, own
        )
        offset = (gained_s[-1] - gained_s[0]) * carrier_hz / (len(places) * SEGMENT)
        gained_s = gained_s[:-1]
        places += -rate_hz * gained_s if own else rate_hz * gained_s + origin
        if centre := self.air.centre:
            gained_s -= centre / rate_hz * (places if own else first + knots(count))
            offset -= centre * carrier_hz / rate_hz
        return places, oscillator.carrier_cycles(gained_s, carrier_hz, step_s, first), offset

    def _gains(self) -> Complex:
        return np.asarray(self.errors.gain * 10 ** ((self.gain_db - self.plan.gain_db) / 20))


class TxChains(_Chains):
    """A transmitter.

    Attributes:
        devices: Those that it serves, by number.
        restarts: Of the stream. Each gives its sample count another origin.
    """

    def __init__(self, air: EmulatedAir, plan: RadioPlan, crystal: Crystal) -> None:
        super().__init__(air, plan, "tx", crystal)
        self.devices = [air.layout.devices.index(name) for name in plan.devices]
        self.restarts = 0

    @property
    def origin(self) -> float:
        spread = self.impairments.start_spread_s * self.air.rate_hz
        return spread * (2 * self._draw("origin", self.restarts) - 1)

    def emit(self, start: int, samples: Complex) -> None:
        """Radiate ``(channels, time)`` from sample count ``start``. Pieces join without a seam."""
        spec, gains = self.impairments, self._gains() * ~self.errors.dead
        if self._mirrored:
            samples = samples.conj()
        if (
            spec.converter_bits
            or spec.compression
            or self.errors.image.any()
            or self.errors.dc.any()
        ):
            samples = np.array(samples, np.complex64, order="C")
            for channel, row in enumerate(samples):
                if spec.converter_bits:
                    frontend.quantize(row, spec.converter_bits)
                frontend.widely_linear(row, 1, self.errors.image[channel], self.errors.dc[channel])
                if spec.compression:
                    frontend.compress(row, -20 * math.log10(spec.compression))
        if spec.droop_db:
            start, samples = start - DROOP_REACH, droop(samples, spec.droop_db)
        first = start
        if not self.on_true_grid:
            first, samples = self._to_true_grid(start, samples)
        for device, gain, row in zip(self.devices, gains, samples, strict=False):
            self.air.radiate(device, first, row if gain == 1 else row * np.complex64(gain))

    def leak(self, start: int, count: int) -> None:
        """Radiate the carrier that DC offsets let through: ``emit`` of zeros, at far less cost."""
        rate_hz = self.air.rate_hz
        ends_s = np.array([self.time_of(start), self.time_of(start + count)])
        first, stop = np.ceil(ends_s * rate_hz - 1e-3).astype(int).tolist()
        gained_s = np.array([self.oscillator.crystal.gained_s(time_s) for time_s in ends_s])
        gained_s -= self.air.centre * ends_s
        carrier_hz = self.air.layout.frequency_hz
        begin, end = self.oscillator.carrier_cycles(gained_s, carrier_hz, count / rate_hz, first)
        steps = 2j * np.pi * (end - begin) / count * np.arange(math.isqrt(count + 1) + 1)
        coarse, fine = np.exp([steps * len(steps) + 2j * np.pi * begin, steps]).astype(np.complex64)
        carrier = np.outer(coarse, fine).ravel()[: stop - first]
        levels = self.errors.dc * self._gains() * ~self.errors.dead
        for device, level in zip(self.devices, levels, strict=False):
            self.air.radiate(device, first, carrier * np.complex64(level))

    def _to_true_grid(self, start: int, samples: Complex) -> tuple[int, Complex]:
        rate_hz = self.air.rate_hz
        margin = REACH + 2 + self._delay_reach
        first = math.floor(self.time_of(start) * rate_hz) - margin
        count = math.ceil(self.time_of(start + samples.shape[1]) * rate_hz) + margin - first
        counts, cycles, offset = self._clock(first, count, own=False)
        lags = start + self.errors.delay_s[: len(samples)] * rate_hz
        return first, warp(samples, count, counts, cycles, offset, lags)

    def cancel(self) -> None:
        """Take back all that has not left the antenna yet."""
        self.air.cancel(self.devices)


class RxChains(_Chains):
    """A receiver."""

    def __init__(
        self, air: EmulatedAir, plan: RadioPlan, crystal: Crystal, first_port: int
    ) -> None:
        super().__init__(air, plan, "rx", crystal)
        self.ports = slice(first_port, first_port + len(plan.channels))
        self._memory = CaptureMemory()
        self._noise_key, self._jitter_key = self.stream("keys").integers(1 << 63, size=2).tolist()

    def jitter_s(self, label: int) -> float:
        """How late a capture starts. Each label has a draw of its own."""
        if not (most_s := self.impairments.capture_jitter_s):
            return 0.0
        return (int(kernels.random_words(self._jitter_key, label, 1)[0]) / 2**63 - 1) * most_s

    def sample(self, start_s: float, count: int) -> Complex:
        """What the ADCs give from their first sample after a true time. It does not move time."""
        air, rate_hz, spec = self.air, self.air.rate_hz, self.impairments
        first = math.ceil(self.count_at(start_s) - 1e-6)
        time_s = self.time_of(first), self.time_of(first + count)
        margin = air.channel.length + 2 * SEGMENT + self._delay_reach
        span = math.floor(time_s[0] * rate_hz) - margin, math.ceil(time_s[1] * rate_hz) + margin
        field, gains = air.radiating(*span), self._gains() * RX_LEVEL
        if spec.gain_step_deg:
            planned_db = np.full_like(self.gain_db, self.plan.gain_db)
            turn_deg = self.errors.phase_at_deg(self.gain_db) - self.errors.phase_at_deg(planned_db)
            gains = gains * np.exp(1j * np.radians(turn_deg))
        starts, weights = air.bank.timeline() if air.bank else ([0], None)
        inputs = Inputs(air, field, self.ports, weights, gains, self.errors.dead, spec.droop_db)
        if inputs.direct:
            size = max(TILE, _CHUNK_SAMPLES // len(gains))
        else:
            size = min(max(1024, _CHUNK_SAMPLES // (len(gains) + field.sources)), _LONGEST_CHUNK)
        pieces = [
            (step, at, min(at + size, stop, count))
            for step, (start, stop) in enumerate(pairwise([*starts, count]))
            for at in range(start, min(stop, count), size)
        ]
        out = self._memory.take(len(gains), count)
        lags = self.errors.delay_s * rate_hz

        def render(piece: tuple[int, int, int]) -> None:
            step, at, stop = piece
            places, cycles, frequency = self._reading(first + at, stop - at)
            span = first + at, first + stop
            if len(places):
                reach = REACH + SEGMENT + self._delay_reach
                span = math.floor(places[0]) - reach, math.ceil(places[-1]) + reach
            signals, mixture = inputs.signals(step, *span)
            capture(
                *(out.view(np.float32), at, stop, first + at, signals.table, mixture),
                *(places, cycles, frequency, lags, filter_bank(), self._mirrored),
                *(inputs.noise_var[step], self.errors.image, self.errors.dc),
                *(spec.converter_bits, self._noise_key),
            )

        in_parallel(render, pieces, out.size // max(1, len(pieces)))
        return out

    def _reading(self, first: int, count: int) -> tuple[Float, Float, float]:
        """Return where in true time these samples' knots lie, and how the LO turns them there.

        A radio on the true grid has no knots.
        """
        if self.on_true_grid:
            return np.empty(0), np.empty(0), 0.0
        places, cycles, offset = self._clock(first, count, own=True)
        shift = self.impairments.converter_offset_hz / self.air.rate_hz
        return places, shift * places - cycles if shift else -cycles, shift - offset
