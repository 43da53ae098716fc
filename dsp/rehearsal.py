"""Run the sample loops once on a tiny burst, so that no real one waits for them to be loaded.

That takes some hundredths of a second, and several seconds the first time after an install.
"""

import numpy as np

from dsp.arrays import Complex
from dsp.cleaning import SILENCE
from dsp.frame import Frame
from dsp.frontend import clipped_fraction
from dsp.noise import add_noise, stream
from dsp.normalize import moments, normalize, probe_entries
from dsp.reception import ReceiverClocks, Reception
from dsp.resample import resample
from dsp.spreading import Spreader

_FRAME = Frame(0, devices=1, groups=2, tasks=1, payload=1)
_SPREADER = Spreader(0, 6, "real")


def rehearse_sending() -> None:
    """Take a vector to a waveform on another clock."""
    pairs = np.zeros((1, 2), np.complex64)
    add_noise(pairs, stream(0), 1)
    vector = pairs.view(np.float32)[0]
    symbols = _SPREADER.spread(normalize(vector, *moments(vector), probe_entries(1, 2)[0]))
    resample(_FRAME.waveform(0, 0, 1, symbols, 1)[None], 1)


def rehearse_receiving() -> None:
    """Take a capture on another clock back to a vector."""
    capture: Complex = np.pad(_FRAME.waveform(0, 0), 2 * SILENCE)[None]
    clipped_fraction(capture)
    reception = Reception(_FRAME, [capture], ReceiverClocks(np.zeros(1), 0.0, exact=False))
    _SPREADER.gather(reception.combine(np.ones((1, 1, 1, 1), np.complex64))[0], 6)
