"""A sender turns commands into bursts on one radio, on that radio's own clock."""

import cmath
import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import cast

import numpy as np

from dsp import ranging
from dsp.arrays import Complex, Float
from dsp.frame import Frame
from dsp.frontend import undo_imbalance
from dsp.resample import REACH, knots, warp
from hw.interfaces import Outcome, RadioInfo, Relayed, Transmitter, Trimmable, send_if_near
from hw.layout import Layout, RadioPlan
from hw.link.commands import Command, Drive, unpacked

_FARTHEST_AHEAD_S = 20.0
"""A burst that lies further ahead was timed for a stream that has restarted since."""


class Sender:
    """It serves one of ``devices`` on each channel of its transmitter."""

    def __init__(self, transmitter: Transmitter, plan: RadioPlan, layout: Layout) -> None:
        self.transmitter, self._plan, self._task_of = transmitter, plan, layout.task_of
        self.devices = layout.served[plan.index]
        self._symbols: dict[int, Float | Complex] = {}
        self._queued, self._trim_ppm = False, 0.0
        self._relayed = transmitter if isinstance(transmitter, Relayed) else None

    def load(self, device: int, symbols: Float | Complex) -> None:
        """Hold a device's payload, ``(symbols, USED)``, for the commands that follow."""
        self._symbols[device] = symbols

    def send(self, commands: Sequence[Command]) -> None:
        self._queued = False
        if commands[0].trim_ppm != self._trim_ppm:
            self._trim_ppm = commands[0].trim_ppm
            cast(Trimmable, self.transmitter).trim_clock(self._trim_ppm)
        timed = [(c, c.start, *_span(c, c.start)) for c in commands if c.start is not None]
        if not timed:
            return
        start = min(first for *_, first, _ in timed)
        shape = len(self._plan.channels), max(first + count for *_, first, count in timed) - start
        samples = self._relayed.buffer(shape) if self._relayed else np.empty(shape, np.complex64)
        if len(samples) > 1:
            samples.fill(0)
        for command, exact_start, first, count in timed:
            row = samples[self.devices.index(command.device) if len(samples) > 1 else 0]
            self._burst(command, exact_start - first, row[first - start :][:count])
            if (mixer := command.predistortion) and any((*mixer.image, *mixer.dc)):
                undo_imbalance(row, complex(*mixer.image), complex(*mixer.dc))
        self.queue(start, samples)

    def queue(self, start: int, samples: Complex) -> None:
        send = (
            self._relayed.send_if_near if self._relayed else partial(send_if_near, self.transmitter)
        )
        self._queued = send(start, samples, round(_FARTHEST_AHEAD_S * self._plan.sample_rate_hz))

    def confirm(self) -> Outcome:
        queued, self._queued = self._queued, False
        return self.transmitter.confirm() if queued else "late"

    def _waveform(self, command: Command, headroom: float, out: Complex) -> None:
        """Write what the command asks for, as a perfect radio would send it."""
        if command.frame is None:
            gain = whole_gain(command.drive, headroom)
            np.multiply(ranging.sequence(command.device), gain, out=out)
        else:
            self._frame(command.frame, command.device, command.drive, out, headroom)

    def _frame(
        self, frame: Frame, device: int, drive: Drive, out: Complex, headroom: float = 1.0
    ) -> None:
        task, gain = self._task_of[device], complex(whole_gain(drive, headroom))
        if not frame.payload:
            frame.waveform(device, task, gain, out=out)
        elif device in self._symbols:
            payload = self._symbols[device][drive.first_symbol :][: frame.payload]
            frame.waveform(device, task, gain, payload, unpacked(drive.gains), out)
        else:  # it has restarted since it was trained, and so stays unheard
            out.fill(0)

    def _burst(self, command: Command, lag: float, out: Complex) -> None:
        """Write the waveform on the radio's own clock, ``lag`` samples after ``out`` begins."""
        mixer, error, count = command.predistortion, command.clock_error, len(out)
        wave = np.empty(_length(command), np.complex64) if lag else out
        self._waveform(command, mixer.gain if mixer else 1.0, wave)
        if lag:
            rate_hz, carrier_hz = self._plan.sample_rate_hz, self._plan.frequency_hz
            step = 1 / (1 + error)
            at, offset = knots(count), -error * step * carrier_hz / rate_hz
            chirp = command.clock_drift * carrier_hz / 2 * ((at - count / 2) / rate_hz) ** 2
            out[:] = warp(wave[None], count, (at - lag) * step, offset * at - chirp, offset)[0]


def _length(command: Command) -> int:
    return command.frame.samples if command.frame else ranging.LENGTH


def _span(command: Command, start: float) -> tuple[int, int]:
    """Return a burst's first sample count and its length. One that is resampled rings out."""
    if start.is_integer() and not command.clock_error and not command.clock_drift:
        return int(start), _length(command)
    count = math.ceil(_length(command) * (1 + command.clock_error))
    return math.floor(start) - REACH, count + 2 * REACH


def whole_gain(drive: Drive, headroom: float) -> np.complex64:
    """Return the gain of a whole frame, which no command can raise above the power limit."""
    return np.complex64(cmath.rect(min(drive.level * headroom, 1.0), drive.dither_rad))


def make_sender(transmitter: Transmitter, plan: RadioPlan, layout: Layout) -> Sender:
    """Return the kind of sender that the layout's array needs."""
    if layout.synthetic:
        from hw.link.synthetic.sender import SyntheticSender

        return SyntheticSender(transmitter, plan, layout)
    return Sender(transmitter, plan, layout)


class LocalTransmitters:
    """This is the pool of transmitters that are open in this process."""

    def __init__(self, senders: Sequence[Sender]) -> None:
        self.senders = senders

    def radios(self) -> dict[int, RadioInfo]:
        return {d: sender.transmitter.info for sender in self.senders for d in sender.devices}

    def _serving(self, devices: Iterable[int]) -> list[tuple[Sender, list[int]]]:
        wanted = set(devices)
        shares = [(sender, [d for d in sender.devices if d in wanted]) for sender in self.senders]
        return [(sender, share) for sender, share in shares if share]

    def positions(self, devices: Iterable[int]) -> dict[int, int]:
        return {d: s.transmitter.position() for s, share in self._serving(devices) for d in share}

    def send(self, commands: Sequence[Command]) -> None:
        for sender, share in self._serving(command.device for command in commands):
            sender.send([command for command in commands if command.device in share])

    def confirm(self, devices: Iterable[int]) -> dict[int, Outcome]:
        outcomes: dict[int, Outcome] = {}
        for sender, share in self._serving(devices):
            outcomes |= dict.fromkeys(share, sender.confirm())
        return outcomes
