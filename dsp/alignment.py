"""Several radios' captures, read on the transmitters' clock from where a frame begins in each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dsp.arrays import Complex, Float, Int
from dsp.cleaning import SILENCE
from dsp.detect import find_preambles
from dsp.frame import Frame
from dsp.ofdm import demodulate
from dsp.resample import filter_bank
from dsp.resample_kernels import SEGMENT, TILE, add_runs, retime
from dsp.signals import Signals, add_sources
from dsp.threads import in_parallel

SAMPLES_AT_ONCE = 1 << 19
"""Work is cut into pieces of this many samples over all ports, which stay in the cache."""
_PORTS_AT_ONCE = 8


@dataclass(frozen=True)
class ReceiverClocks:
    """This is what is known of the receive radios before a capture.

    Attributes:
        errors: Each radio's crystal has this fractional error against the transmitters' time.
        carrier_per_sample: This is the carrier frequency over the sample rate.
        exact: All samples lie on the transmitters' grid, so none need interpolating.
    """

    errors: Float
    carrier_per_sample: float
    exact: bool

    @property
    def offsets(self) -> Float:
        """The common carrier lies here for each radio, in cycles per sample."""
        return np.asarray(-self.errors * self.carrier_per_sample, float)


class FrameNotFound(Exception):
    def __init__(self, radios: list[int]) -> None:
        super().__init__(f"no frame on radios {radios}")
        self.radios = radios


def find_frame(
    frame: Frame, captures: Sequence[Complex], clocks: ReceiverClocks, noise: Float
) -> Float:
    """Return the whole sample at which each radio finds the frame, or raise ``FrameNotFound``.

    Args:
        noise: This is each radio's noise power per sample, summed over its channels.
    """
    preamble = frame.preamble()
    after = frame.samples - len(preamble)
    parts = [samples[:, SILENCE : samples.shape[1] - after] for samples in captures]
    found = find_preambles(parts, preamble, clocks.offsets, noise)
    if None in found:
        raise FrameNotFound([radio for radio, start in enumerate(found) if start is None])
    return SILENCE + np.array(found, np.float64)


@dataclass(frozen=True)
class Alignment:
    """The frame begins at ``starts`` in each port's capture, which may be between two samples."""

    frame: Frame
    captures: Sequence[Complex]
    clocks: ReceiverClocks
    starts: Float

    @cached_property
    def ports(self) -> list[slice]:
        """Each radio has these ports."""
        ends = np.cumsum([len(samples) for samples in self.captures]).tolist()
        return [slice(end - len(c), end) for c, end in zip(self.captures, ends, strict=True)]

    @cached_property
    def _signals(self) -> Signals:
        """Each port's capture is a source. On exact clocks its frame begins at sample zero."""
        firsts = [-int(self.starts[ports.start]) for ports in self.ports]
        return Signals.of_rows(self.captures, firsts if self.clocks.exact else None)

    @cached_property
    def _port_clocks(self) -> Float:
        """Each port has its start, its step and its frequency, as `retime` takes them."""
        of_radios = np.column_stack([1 + self.clocks.errors, -self.clocks.offsets])
        return np.column_stack([self.starts, of_radios.repeat(list(map(len, self.captures)), 0)])

    def runs(self, firsts: Int, symbols: int, ports: slice = slice(0, None)) -> Complex:
        """Return so many symbols' samples from each of ``firsts``, ``(ports, runs, samples)``."""
        table, count = self._signals.table[ports], symbols * self.frame.symbol_samples
        room = -(-count // SEGMENT) * SEGMENT
        runs = np.zeros((len(table), len(firsts), room), np.complex64)
        rails = runs.reshape(len(table), -1).view(np.float32)
        for run, first in enumerate((firsts * self.frame.symbol_samples).tolist()):
            if self.clocks.exact:
                add_sources(table, first, count, ports.start, rails, run * room)
            else:
                clocks = self._port_clocks[ports]
                retime(table, clocks, first, count, filter_bank(), rails, run * room)
        return runs[..., :count]

    def mixed(self, weights: Complex, firsts: Int, symbols: Int) -> Complex:
        """Mix the ports over some runs of symbols, and return the runs end to end.

        Args:
            weights: Each run has its own, ``(runs, outputs, ports)``.
            firsts, symbols: Each run begins at this symbol, and has so many.
        """
        table, size = self._signals.table, self.frame.symbol_samples
        if (weights.shape[0], weights.shape[2]) != (len(firsts), len(table)):
            raise ValueError(f"{len(table)} ports cannot take weights of shape {weights.shape}")
        out = np.zeros((weights.shape[1], size * int(symbols.sum())), np.complex64)
        tile = np.empty((_PORTS_AT_ONCE, TILE), np.complex64)
        rows = Signals([(0, 0, tile)])
        add_runs(
            *(table, self._port_clocks[: 0 if self.clocks.exact else None], filter_bank()),
            *(np.ascontiguousarray(weights, np.complex64), firsts * size, symbols * size),
            *(tile.view(np.float32), rows.table, out.view(np.float32)),
        )
        return out

    def symbols(self, firsts: Int, count: int) -> Complex:
        """Demodulate so many symbols from each of ``firsts``, to ``(ports, symbols, used)``."""

        def of_runs(some: Int) -> Complex:
            numbers = self.frame.first_symbol + (some[:, None] + np.arange(count)).ravel()
            return demodulate(self.runs(some, count), numbers, self.frame.numerology)

        samples = len(firsts) * count * self.frame.symbol_samples * len(self.starts)
        parts = min(len(firsts), -(-samples // SAMPLES_AT_ONCE))
        grids = in_parallel(of_runs, np.array_split(firsts, parts))
        return grids[0] if parts == 1 else np.concatenate(grids, axis=1)
