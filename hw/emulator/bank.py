"""An emulated bank of phase shifters, whose true states differ from the ones it claims."""

from pathlib import Path

import numpy as np

from airsum_support.errors import RadioError
from airsum_support.limits import MAX_BITS
from airsum_support.settings import is_plugin
from dsp.arrays import Complex, Int
from dsp.noise import stream
from hw.interfaces import BankInfo, Clock
from hw.layout import Layout
from hw.settings import REAL_BANKS

_SLOW_SWITCH_S = 0.05
_ADAR1000_BITS = 7


def true_states(layout: Layout) -> tuple[Complex, tuple[str, ...]]:
    """What each code of each element really does, ``(chains, elements, codes)``, with notes."""
    array, shape = layout.array, (len(layout.tasks), layout.elements)
    if array.bank not in ("ideal", "rough", *REAL_BANKS) and not is_plugin(array.bank):
        from hw.touchstone import read_shifter_states

        measured = read_shifter_states(Path(array.bank), layout.radio.frequency_hz)
        # The SNR is stated behind the bank, so its mean loss is taken out.
        response = measured.response / np.sqrt(np.mean(np.abs(measured.response) ** 2))
        return np.tile(response, (*shape, 1)), measured.notes
    codes = 2 ** (_ADAR1000_BITS if array.bank in REAL_BANKS else array.resolution or MAX_BITS)
    states = np.tile(np.exp(2j * np.pi * np.arange(codes) / codes), (*shape, 1))
    if array.bank != "rough":
        return states, ()
    rng = stream(layout.seed, "bank")
    gain_db = rng.uniform(-2, 2, (*shape, 1)) + rng.normal(0, 1, states.shape)
    phase_deg = rng.uniform(-180, 180, (*shape, 1)) + rng.normal(0, 10, states.shape)
    return np.asarray(states * 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))), ()


class EmulatedBank:
    """It claims evenly spaced, lossless states. ``states`` is the truth, and tests may edit it."""

    def __init__(self, layout: Layout, clock: Clock) -> None:
        self.states, self.notes = true_states(layout)
        self._clock, self._rate_hz = clock, layout.radio.sample_rate_hz
        count = self.states.shape[-1]
        claimed = np.exp(2j * np.pi * np.arange(count) / count).astype(np.complex64)
        self.info = BankInfo(
            name="bank",
            hardware=f"emulated bank ({Path(layout.array.bank).name})",
            states=np.broadcast_to(claimed, self.states.shape),
            settle_s=layout.array.settle_s,
            fast=layout.array.bank_speed == "fast",
        )
        self.codes: Int = np.zeros(self.states.shape[:2], int)
        self.amplitudes = np.ones(self.states.shape[:2])  # a virtual ADAR1000 has gains too
        self._steps: list[tuple[int, Int]] = []

    def set(self, codes: Int) -> None:
        self.codes, self._steps = self._checked(codes), []
        wait_s = self.info.settle_s + (0 if self.info.fast else _SLOW_SWITCH_S)
        self._clock.sleep_until(self._clock.now() + wait_s)

    def sweep(self, codes: Int, starts: Int) -> None:
        if not self.info.fast:
            raise RadioError("bank: a slow bank takes one beam per capture")
        self._steps = [(int(at), self._checked(c)) for at, c in zip(starts, codes, strict=True)]

    def _checked(self, codes: Int) -> Int:
        count = self.states.shape[-1]
        if codes.shape != self.states.shape[:2] or codes.min() < 0 or codes.max() >= count:
            raise RadioError(f"bank: it takes {self.states.shape[:2]} codes below {count}")
        return codes.copy()

    def close(self) -> None:
        self._steps = []

    def timeline(self) -> tuple[list[int], Complex]:
        """The samples of a capture at which the weights change, and ``(steps, chains, elements)``.

        While a step settles, the weights are halfway between the old and the new.
        """
        settle = round(self.info.settle_s * self._rate_hz)
        held = self._weights(np.array([self.codes, *(codes for _, codes in self._steps)]))
        weights = held.repeat(2, axis=0)[:-1]
        weights[1::2] = (held[:-1] + held[1:]) / 2
        return [0, *(start + wait for start, _ in self._steps for wait in (0, settle))], weights

    def _weights(self, codes: Int) -> Complex:
        chosen = np.take_along_axis(self.states[None], codes[..., None], -1)[..., 0]
        return np.asarray(chosen * self.amplitudes / np.sqrt(codes.shape[2]), np.complex64)
