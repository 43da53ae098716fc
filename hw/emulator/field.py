"""All that the sources radiate in a span of true time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsp.arrays import Complex
from dsp.signals import Signals, add_sources


class Emission(NamedTuple):
    """A stretch of one source's signal, from sample ``first`` of true time."""

    source: int
    first: int
    samples: Complex

    @property
    def stop(self) -> int:
        return self.first + len(self.samples)


class Field:
    """The emissions that reach into a span.

    Attributes:
        start, stop: All is silent outside these samples.
    """

    def __init__(self, emissions: Sequence[Emission], sources: int, span: range) -> None:
        heard = [each for each in emissions if each.first < span.stop and each.stop > span.start]
        self.span, self.sources = span, sources
        self.start = max(span.start, min((each.first for each in heard), default=span.start))
        self.stop = min(span.stop, max((each.stop for each in heard), default=span.start))
        # In this order, sums are rounded alike whichever device was the first to send.
        self.signals = Signals(sorted(heard, key=lambda each: (each.source, each.first)))

    def window(self, first: int, stop: int) -> Complex:
        """Return each source's sum, ``(sources, stop − first)``."""
        added = np.zeros((self.sources, stop - first), np.complex64)
        add_sources(self.signals.table, first, stop - first, 0, added.view(np.float32), 0)
        return added
