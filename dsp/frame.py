"""The layout of a burst: ``[preamble | pilots | payload | pilots | ... | payload | pilots]``.

Every device sends the same layout at the same time. A pilot group has a comb for each device, which
shows who is there and how well it is synchronized, and two combs for each task, which its devices
light together: one sets the phases and the other the scale. Pilots go at the power limit.
"""

import cmath
from dataclasses import dataclass

import numpy as np

from dsp.arrays import Complex, Float, Int
from dsp.ofdm import NARROWBAND, Numerology, Symbols, modulate, modulate_into
from dsp.pilots import Combs

PREAMBLE = 2
"""The preamble has this many symbols."""
_GOLDEN = 0x9E3779B9
"""This is 2³² over the golden ratio, whose multiples spread evenly around the circle."""


@dataclass(frozen=True)
class Frame:
    """This is all that the devices and the server must agree on about one burst.

    Attributes:
        number: It picks the subcarriers' phases, so that no burst can pass for another.
        devices: The whole experiment has this many, whether they transmit or not.
        groups: The payload is cut evenly into the blocks between this many pilot groups.
        tasks: Zero leaves the tasks' combs out.
        payload: The payload has this many symbols.
        repeats: Each group holds the devices' combs this often.
    """

    number: int
    devices: int
    groups: int
    tasks: int = 0
    payload: int = 0
    repeats: int = 1
    numerology: Numerology = NARROWBAND

    @property
    def device_combs(self) -> Combs:
        return Combs(self.devices, self.numerology)

    @property
    def task_combs(self) -> Combs:
        return Combs(2 * self.tasks, self.numerology)

    @property
    def group_symbols(self) -> int:
        return self.repeats * self.device_combs.symbols + self.task_combs.symbols

    @property
    def cuts(self) -> Int:
        """This many payload symbols come before each group."""
        return np.arange(self.groups) * self.payload // max(self.groups - 1, 1)

    @property
    def group_starts(self) -> Int:
        return PREAMBLE + np.arange(self.groups) * self.group_symbols + self.cuts

    @property
    def symbols(self) -> int:
        return PREAMBLE + self.groups * self.group_symbols + self.payload

    @property
    def symbol_samples(self) -> int:
        return self.numerology.symbol_samples

    @property
    def samples(self) -> int:
        return self.symbols * self.symbol_samples

    @property
    def first_symbol(self) -> int:
        """``modulate`` gives the frame's first symbol this number."""
        return 101 * self.number

    def preamble(self) -> Complex:
        ones = np.ones((PREAMBLE, self.numerology.used), np.complex64)
        return modulate(ones, self.first_symbol, self.numerology)

    def waveform(
        self,
        device: int,
        task: int,
        gain: complex = 1.0,
        payload: Float | Complex | None = None,
        amplitude: Complex | complex = 0.0,
        out: Complex | None = None,
    ) -> Complex:
        """Return one device's burst.

        Args:
            gain: The whole burst is multiplied by this, which is its power level and phase dither.
            payload: These are its ``(self.payload, used)`` symbols. Without them, it sends zeros.
            amplitude: The payload alone is multiplied by this number, or by one for each band.
            out: The burst is written into these contiguous complex64 samples.
        """
        used, group = self.numerology.used, [self.device_combs.light([device])] * self.repeats
        if self.tasks:
            group.append(self.task_combs.light([2 * task, 2 * task + 1]))
        of_pilots = (self.group_starts[:, None] + np.arange(self.group_symbols)).ravel()
        of_payload = np.delete(np.arange(PREAMBLE, self.symbols), of_pilots - PREAMBLE)
        # The devices' preambles add. A new phase in each frame keeps them from cancelling twice.
        turns = (int(device + 1) * int(self.number + 1)) ** 2 * _GOLDEN % 2**32 / 2**32
        ones, turn = np.ones((PREAMBLE, used), np.float32), cmath.rect(1, 2 * np.pi * turns)
        payload = np.zeros((self.payload, used), np.float32) if payload is None else payload
        parts = [
            Symbols(np.arange(PREAMBLE), ones, gain * turn),
            Symbols(of_pilots, np.tile(np.concatenate(group), (self.groups, 1)), gain),
            Symbols(of_payload, payload, gain * amplitude),
        ]
        out = np.empty(self.samples, np.complex64) if out is None else out
        modulate_into(out, parts, self.first_symbol, self.numerology)
        return out
