"""How running statistics, such as batch norm's, ride in the same noisy vector as the gradients.

Noise is alike on every entry and follows the size of the whole vector. Raw statistics would drown
the gradients when the activations are large, and be drowned when they are small. So a variance
moves in units of itself, and a mean in units of its standard deviation. Both ends know these units
from the broadcast model. The code is linear, so the sum over devices is exactly FedAvg's, up to a
bound on the step that also keeps every variance positive.
"""

import math
import re

import numpy as np

from dsp.arrays import Float

_MAX_RATIO = 4.0
"""A variance grows or shrinks by at most this factor in a round."""
_MAX_STEP = _MAX_RATIO - 1
_EPSILON = 1e-5
_VARIANCE = re.compile(r"(?<![a-z])(?<!log_)var(iance)?(?=[^.a-z]*$)")


class StatisticsCode:
    def __init__(self, sizes: dict[str, int], local_steps: int) -> None:
        """``sizes`` has each buffer's name and number of entries, in the vector's order."""
        # A round's summed gradient grows about as the root of its steps, and the noise with it.
        self._gain = 0.25 * math.sqrt(local_steps)
        ends = np.cumsum([0, *sizes.values()])
        entries = {name: np.arange(ends[i], ends[i + 1]) for i, name in enumerate(sizes)}
        self._is_variance = np.zeros(ends[-1], bool)
        self._variance_of = np.full(ends[-1], -1)
        for name, own in entries.items():
            if _VARIANCE.search(name):
                self._is_variance[own] = True
                mean = entries.get(_VARIANCE.sub("mean", name))
                if mean is not None and len(mean) == len(own):
                    self._variance_of[mean] = own

    def encode(self, before: Float, after: Float) -> Float:
        """A device's entries of the update."""
        step = self._bounded((before - after) / self._units(before))
        return np.where(np.isfinite(after), self._gain * step, np.nan)

    def decode(self, before: Float, estimate: Float) -> Float:
        """The statistics after a round, from the estimated weighted sum of the devices' entries."""
        after = before - self._bounded(estimate / self._gain) * self._units(before)
        return np.where(self._is_variance, np.maximum(after, before / _MAX_RATIO), after)

    def _bounded(self, step: Float) -> Float:
        return np.clip(step, -_MAX_STEP, _MAX_STEP)

    def _units(self, values: Float) -> Float:
        size = np.abs(values) + _EPSILON
        # A buffer with no variance beside it has no known scale: its own size is the best guess.
        units = np.where(
            self._variance_of < 0, np.maximum(size, 1), np.sqrt(size[self._variance_of])
        )
        return np.where(self._is_variance, size, units)
