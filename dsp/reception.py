"""From several radios' captures to one aligned frame, and the channel that its pilots show."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from dsp.alignment import SAMPLES_AT_ONCE, Alignment, FrameNotFound, ReceiverClocks, find_frame
from dsp.arrays import Complex, Float, Int
from dsp.bands import delay_spread
from dsp.cleaning import clean_all
from dsp.estimation import CombPilots
from dsp.frame import PREAMBLE, Frame
from dsp.observation import ChannelEstimate
from dsp.ofdm import demodulate
from dsp.sync import split_angles
from dsp.threads import in_parallel

__all__ = ["FrameNotFound", "ReceiverClocks", "Reception"]

_GROUPS_FOR_DELAY = 4
_SAMPLES_IN_A_JOB = 1 << 17


class _Piece(NamedTuple):
    """Some payload symbols of one block begin at ``first`` in the frame, and go to ``place``."""

    block: int
    first: int
    symbols: int
    place: slice


class Reception:
    """This is one frame as every port heard it, and an ``Observation``.

    Channels are on the scale of a unit payload symbol.

    Args:
        captures: Each radio gave ``(channels, time)``. They are cleaned in place.

    Attributes:
        starts: The frame begins at this sample of each port's capture.
        pilots: These are the devices' own combs.
        noise_var: This is the noise per port and subcarrier.
    """

    def __init__(self, frame: Frame, captures: Sequence[Complex], clocks: ReceiverClocks) -> None:
        self.frame, self._captures = frame, captures
        self.radio_of: Int = np.repeat(np.arange(len(captures)), [len(c) for c in captures])
        backgrounds = clean_all(captures)
        noise = np.array([background.noise.sum() for background in backgrounds])
        self.noise_var = float(noise.sum() / len(self.radio_of) / frame.numerology.noise_per_sample)
        self.tones = [background.tones for background in backgrounds]
        self.starts = find_frame(frame, captures, clocks, noise)[self.radio_of]
        self._alignment = Alignment(frame, captures, clocks, self.starts)
        if not clocks.exact:
            self.starts = self.starts + self._port_delays()
            self._alignment = replace(self._alignment, starts=self.starts)
        self._grid = self._pilot_grid(frame.groups)
        self.pilots = self._device_pilots(self._grid)

    @property
    def channels(self) -> Complex:
        """Each device's mean channel over the spectrum is ``(groups, ports, devices)``."""
        return self.pilots.means

    @property
    def halves(self) -> Complex:
        """The same over each half of the spectrum is ``(groups, ports, devices, 2)``."""
        return self.pilots.halves

    @property
    def powers(self) -> Float:
        """Each device's mean power, with the noise on its comb, is ``(groups, ports, devices)``."""
        return self.pilots.powers

    @property
    def error_var(self) -> float:
        """The noise adds this to each entry of ``channels``."""
        return self.pilots.error_var

    @cached_property
    def estimate(self) -> ChannelEstimate:
        """Each block's channel is the mean of the pilots at its two ends."""
        bands = self.pilots.bands
        channels, error_var = self.pilots.by_band(bands)
        within = self.pilots.profiles.within_bands(bands) if bands > 1 else 0.0
        return ChannelEstimate(_between(channels), self.noise_var, error_var / 2 + within)

    @cached_property
    def sums(self) -> Complex:
        """Each task's summed channel is measured twice, ``(2, blocks, bands, ports, tasks)``."""
        combs = self.frame.task_combs
        pilots = CombPilots(combs, combs.read(self._grid[:, :, -combs.symbols :]), self.noise_var)
        # A device shares its power between its task's two combs.
        sums = _between(pilots.by_band(self.pilots.bands)[0]) * np.float32(2**0.5)
        return np.stack([sums[..., 0::2], sums[..., 1::2]])

    def delay_spread(self) -> float:
        """Return the room's rms delay spread in samples, from the preamble's whole spectrum."""
        symbols = self._alignment.symbols(np.zeros(1, int), PREAMBLE)
        return delay_spread(symbols.mean(axis=1), self.frame.numerology)

    def energy(self) -> Float:
        """Return each payload symbol's power summed over the ports, ``(payload, used)``."""
        frame = self.frame
        total = np.zeros((frame.payload, frame.numerology.used), np.float32)
        for piece in self._pieces(len(self.radio_of)):
            grid = self._alignment.symbols(np.array([piece.first]), piece.symbols)
            total[piece.place] = np.sum(grid.real**2 + grid.imag**2, axis=0)
        return total

    def combine(self, weights: Complex) -> Complex:
        """Apply ``(blocks, bands, outputs, ports)`` weights, to ``(outputs, payload, used)``."""
        frame, (_, bands, outputs, ports) = self.frame, weights.shape
        out = np.empty((outputs, frame.payload, frame.numerology.used), np.complex64)
        weights = weights.astype(np.complex64)
        # Take whichever way needs fewer Fourier transforms.
        in_time = bands == 1 or bands * outputs < ports
        pieces = self._pieces(bands * outputs if in_time else ports)

        def combine(some: list[_Piece]) -> None:
            if in_time:
                out[:, some[0].place.start : some[-1].place.stop] = self._mix_samples(weights, some)
                return
            for piece in some:
                out[:, piece.place] = self._mix_subcarriers(weights[piece.block], piece)

        # A job is long enough to repay its calls, and short enough to stay in the cache.
        longest = max(1, _SAMPLES_IN_A_JOB // (bands * outputs * frame.symbol_samples))
        jobs = [list(some) for _, some in groupby(pieces, lambda p: p.place.start // longest)]
        in_parallel(combine, jobs)
        return out

    def _pieces(self, rows: int) -> list[_Piece]:
        """Cut the payload into pieces within a block, of which so many rows stay in the cache."""
        frame, pieces = self.frame, []
        most = max(1, SAMPLES_AT_ONCE // (rows * frame.symbol_samples))
        firsts, cuts = (frame.group_starts + frame.group_symbols).tolist(), frame.cuts.tolist()
        for block, (begin, end) in enumerate(pairwise(cuts)):
            for at in range(begin, end, most):
                place = slice(at, min(at + most, end))
                pieces.append(_Piece(block, firsts[block] + at - begin, place.stop - at, place))
        return pieces

    def _mix_samples(self, weights: Complex, pieces: list[_Piece]) -> Complex:
        """Combine the ports in time, once for each band, and keep that band of the result."""
        frame, (_, bands, outputs, ports) = self.frame, weights.shape
        blocks, firsts, symbols = np.array([(p.block, p.first, p.symbols) for p in pieces]).T
        own = weights[blocks].reshape(len(pieces), -1, ports)
        numbers = np.concatenate([np.arange(p.first, p.first + p.symbols) for p in pieces])
        mixed = self._alignment.mixed(own, firsts, symbols)
        grid = demodulate(mixed, frame.first_symbol + numbers, frame.numerology)
        kept = np.einsum("bosbf->osbf", grid.reshape(bands, outputs, len(numbers), bands, -1))
        return np.asarray(kept.reshape(outputs, len(numbers), -1))

    def _mix_subcarriers(self, weights: Complex, piece: _Piece) -> Complex:
        """Demodulate every port, and combine them band by band."""
        bands, outputs, ports = weights.shape
        grid = self._alignment.symbols(np.array([piece.first]), piece.symbols)
        by_band = grid.reshape(ports, piece.symbols, bands, -1).transpose(2, 0, 1, 3)
        mixed = (weights @ by_band.reshape(bands, ports, -1)).reshape(
            bands, outputs, piece.symbols, -1
        )
        return mixed.transpose(1, 2, 0, 3).reshape(outputs, piece.symbols, -1)

    def spectrum_db(self) -> Float:
        """Return the power in each bin at the first port, against full scale, lowest first."""
        size = self.frame.numerology.fft
        samples = self._captures[0][0, int(self.starts[0]) :][: self.frame.samples // size * size]
        window = np.hanning(size) / np.hanning(size).sum()
        power = np.mean(np.abs(np.fft.fft(samples.reshape(-1, size)[:32] * window)) ** 2, axis=0)
        return np.asarray(10 * np.log10(np.fft.fftshift(power) + 1e-20))

    def aligned(self, radio: int, firsts: Int, symbols: int) -> Complex:
        """Return one radio's runs of symbols from each of ``firsts``, end to end."""
        runs = self._alignment.runs(firsts, symbols, self._alignment.ports[radio])
        return runs.reshape(len(runs), -1)

    def _pilot_grid(self, groups: int) -> Complex:
        """Return the first groups, as ``(groups, ports, symbols, used)``."""
        grid = self._alignment.symbols(self.frame.group_starts[:groups], self.frame.group_symbols)
        return grid.reshape(len(grid), -1, self.frame.group_symbols, grid.shape[-1]).swapaxes(0, 1)

    def _device_pilots(self, grid: Complex) -> CombPilots:
        combs, repeats = self.frame.device_combs, self.frame.repeats
        grid = grid[:, :, : repeats * combs.symbols]
        grid = grid.reshape(*grid.shape[:2], repeats, combs.symbols, -1)
        grid = grid.mean(axis=2) if repeats > 1 else grid[:, :, 0]
        return CombPilots(combs, combs.read(grid), self.noise_var, repeats)

    def _port_delays(self) -> Float:
        """Return what is left of each port's delay once its radio has found the frame."""
        slopes, distance = self._device_pilots(self._pilot_grid(_GROUPS_FOR_DELAY)).slopes()
        # A port that hears little leans on the others of its radio.
        for ports in self._alignment.ports:
            slopes[ports] += 0.02 * slopes[ports].mean(axis=0)
        angles, _ = split_angles(slopes, passes=2)  # the ports' parts settle first
        return np.asarray(angles / (2 * np.pi * distance))


def _between(at_groups: Complex) -> Complex:
    """Return the channel in the middle of each block, from the pilots at its two ends."""
    return np.asarray((at_groups[:-1] + at_groups[1:]) / 2)
