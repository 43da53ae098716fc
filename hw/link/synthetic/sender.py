"""One radio sends for all of its devices, and applies their channels to each antenna in turn."""

import math

import numpy as np

from dsp import ranging
from dsp.arrays import Complex
from dsp.frame import PREAMBLE, Frame
from hw.channel.model import Channel, ChannelModel
from hw.channel.propagation import propagate
from hw.interfaces import Transmitter
from hw.layout import Layout, RadioPlan
from hw.link.commands import Command, Slots
from hw.link.senders import Sender, whole_gain
from hw.link.synthetic import MARGIN

_FREQUENCIES_FOR_POWER = 16
_TIMES_PER_CYCLE, _MOST_TIMES = 4, 8
"""A moving channel's power is read this often in each cycle of its largest Doppler shift."""


class SyntheticSender(Sender):
    """To the link, the whole radio is one sender, which has the radio's number."""

    def __init__(self, transmitter: Transmitter, plan: RadioPlan, layout: Layout) -> None:
        super().__init__(transmitter, plan, layout)
        shape = layout.array.antennas, len(layout.devices)
        self._room = ChannelModel(layout.channel, *shape, plan.sample_rate_hz, layout.seed)
        self._served = layout.served
        self._drawn: tuple[int, Channel] | None = None

    def _waveform(self, command: Command, headroom: float, out: Complex) -> None:
        gain, radio = whole_gain(command.drive, headroom), self._plan.index
        if (frame := command.frame) is None:
            np.multiply(ranging.sequence(radio), gain, out=out)
        elif command.slots is None:
            frame.waveform(radio, 0, complex(gain), out=out)
        else:
            self._carry(frame, command.slots, gain, out)

    def _carry(self, frame: Frame, slots: Slots, gain: np.complex64, out: Complex) -> None:
        """Write a frame whose blocks are the slots."""
        radio = self._plan.index
        if not self._drawn or self._drawn[0] != slots.round:
            self._drawn = slots.round, self._room.draw(slots.round)
        # The pilots are backed off too, so they show the server what a channel of one would give.
        gain *= np.float32(self._back_off(self._drawn[1], slots))
        wave = frame.waveform(radio, 0, complex(gain), out=out)
        radios = [r for r, devices in enumerate(self._served) if slots.drives.keys() & devices]
        if radio != radios[0]:  # the preambles of levelled radios could cancel on the one cable
            wave[: PREAMBLE * frame.symbol_samples] /= 2 * (len(radios) - 1)
        firsts = (frame.group_starts[:-1] + frame.group_symbols) * frame.symbol_samples
        for first, slot in zip(firsts, self._slots(self._drawn[1], slots, frame), strict=True):
            np.multiply(slot, gain, out=wave[first : first + len(slot)])

    def _slots(self, channel: Channel, slots: Slots, carrier: Frame) -> Complex:
        """Return what this radio's devices add up to at each antenna, ``(slots, time)``."""
        devices, rate_hz = [d for d in self.devices if d in slots.drives], self._plan.sample_rate_hz
        sent = np.zeros((len(devices), slots.frame.samples + 2 * MARGIN), np.complex64)
        for row, device in zip(sent, devices, strict=True):
            self._frame(slots.frame, device, slots.drives[device], row[MARGIN:-MARGIN])
        antennas = slice(slots.first_antenna, slots.first_antenna + carrier.groups - 1)
        first = round(slots.time_s * rate_hz)
        return propagate(channel.part(antennas, devices), sent, rate_hz, first)

    def _back_off(self, channel: Channel, slots: Slots) -> float:
        """Return the amplitude at which the strongest slot of any radio meets the power limit."""
        frame, weights = slots.frame, np.zeros((len(self._task_of), len(self._served)), np.float32)
        for radio, devices in enumerate(self._served):
            for device in slots.drives.keys() & devices:
                weights[device, radio] = min(slots.drives[device].level, 1.0) ** 2
        frequencies = frame.numerology.frequencies
        frequencies = frequencies[:: len(frequencies) // _FREQUENCIES_FOR_POWER]
        length_s = frame.samples / self._plan.sample_rate_hz
        cycles = float(np.abs(channel.shifts_hz).max()) * length_s
        count = min(1 + math.floor(_TIMES_PER_CYCLE * cycles), _MOST_TIMES)
        times_s = slots.time_s + length_s * (np.arange(count) + 0.5) / count
        strongest = max(float((channel.powers(frequencies, t) @ weights).max()) for t in times_s)
        return 1 / math.sqrt(max(strongest, 1.0))
