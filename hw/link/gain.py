"""Automatic gain control lowers the receive gain when a capture clips, and later gives it back.

Every receiver moves alike, so that the antennas keep their balance. The gain falls at once. It
rises only between rounds, because a change turns the phases that sounding has measured.
"""

import math
from collections.abc import Sequence

from dsp import frontend
from dsp.arrays import Complex
from dsp.threads import in_parallel
from hw.interfaces import Capture, Receiver
from hw.link.state import LinkState

MOST_CLIPPED = 1e-4
"""Clipping one Gaussian sample in 10,000 leaves a distortion near −50 dB."""
_STEP_DB = 6.0
_BADLY_CLIPPED = 0.2
"""With this share clipped, a Gaussian signal is at least 10 dB too strong."""
_OVERLOAD_DB = 4 * _STEP_DB
"""A radio whose lowest gain lies this far above the wanted one will not stop clipping."""
_WANTED_PEAK = 0.5
_LEAST_RISE_DB = 3.0
"""A smaller rise does not repay the risk of clipping again as the channel fades."""
_PEAK_DECAY = 0.5
"""A peak is forgotten by 6 dB a round, so one quiet round does not raise the gain far."""


def clipped_shares(captures: Sequence[Capture]) -> list[float]:
    def share(capture: Capture) -> float:
        known = capture.clipped
        return frontend.clipped_fraction(capture.samples) if known is None else known

    return in_parallel(share, captures, captures[0].samples.size)


def step_db(clipped: float) -> float:
    """Return how far to lower the gain after this share of a capture clipped."""
    return _STEP_DB * (1 if clipped < _BADLY_CLIPPED else 3)


def set_gains(receivers: Sequence[Receiver], back_off_db: float) -> tuple[list[float], list[str]]:
    """Return how far each receiver went below its planned gain, and those far from enough."""
    taken_db = [r.info.gain_db - r.set_gain_db(r.info.gain_db - back_off_db) for r in receivers]
    pairs = zip(receivers, taken_db, strict=True)
    return taken_db, [r.info.name for r, db in pairs if db < back_off_db - _OVERLOAD_DB]


def watch_peak(state: LinkState, captures: Sequence[Complex]) -> None:
    """Remember how loud it is, for as long as the gain is lowered."""
    if state.back_off_db:
        peak = max(in_parallel(frontend.peak, captures, captures[0].size))
        state.peak = max(state.peak, peak * 10 ** (state.back_off_db / 20))


def rise_db(state: LinkState) -> float:
    """Return how much gain to give back as a round begins, and let the remembered peak fade."""
    peak, state.peak = state.peak, state.peak * _PEAK_DECAY if state.back_off_db else 0.0
    if not peak:
        return 0.0
    needed_db = max(0, math.ceil(20 * math.log10(peak / _WANTED_PEAK)))
    spare_db = state.back_off_db - needed_db
    return spare_db if spare_db >= _LEAST_RISE_DB or not needed_db else 0.0
