"""One burst of the matrix model, which the server observes as it would a real one."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from dsp.arrays import Complex, Float, Int
from dsp.noise import add_noise, complex_normal
from dsp.observation import ChannelEstimate
from dsp.ofdm import USED
from dsp.spreading import Spread, Spreader, symbols_of

Signal = Spread | Float | Complex
_VALUES_AT_ONCE = 1 << 17
"""So many values, over all ports, stay in the cache."""


class Sent:
    """Some devices send these signals, and multiply them by ``gains``, ``(bands, devices)``."""

    def __init__(self, signals: Sequence[Signal], gains: Complex) -> None:
        self._signals, self.gains = signals, gains.astype(np.complex64)

    @cached_property
    def symbols(self) -> Complex:
        """This is what leaves the antennas, ``(devices, symbols, USED)``."""
        gains = np.repeat(self.gains.T, USED // len(self.gains), axis=1)[:, None]
        return np.asarray(np.stack([symbols_of(signal) for signal in self._signals]) * gains)

    def mixed(self, response: Complex) -> Complex:
        """Apply ``(outputs, devices)`` to the symbols, which have one gain for the whole band.

        Spreading is linear, so the entries of a task are added first and are spread only once.
        """
        response, outputs, first = response * self.gains, len(response), 0
        rails = np.concatenate([response.real, response.imag])
        parts = []
        for spreader, run in groupby(self._signals, _spreader_of):
            rows = np.stack([s.entries if isinstance(s, Spread) else s.ravel() for s in run])
            mixed = rails[:, first : first + len(rows)] @ rows
            parts.append(
                spreader.spread(mixed) if spreader else mixed.reshape(len(mixed), -1, USED)
            )
            first += len(rows)
        total = sum(parts[1:], parts[0])
        return np.asarray(total[:outputs] + np.complex64(1j) * total[outputs:])


def _spreader_of(signal: Signal) -> Spreader | None:
    return signal.spreader if isinstance(signal, Spread) else None


class MatrixBurst:
    """This is an ``Observation`` whose ports are worked out only as far as they are asked for.

    Args:
        truth: It gives the senders' channel at a payload symbol, ``(1 or USED, ports, senders)``.
        cuts: The blocks begin and end at these payload symbols.
        moving: The channel changes from symbol to symbol.
    """

    def __init__(
        self,
        estimate: ChannelEstimate,
        sums: Complex,
        sent: Sent,
        truth: Callable[[int], Complex],
        cuts: Int,
        moving: bool,
        rng: np.random.Generator,
    ) -> None:
        self.estimate, self.sums = estimate, sums
        self._sent, self._truth, self._cuts, self._moving = sent, truth, cuts.tolist(), moving
        self._rng, self._noise_seed = rng, int(rng.bit_generator.random_raw())
        self._shortcut: tuple[Complex, Complex] | None = None
        self._opened = False

    def combine(self, weights: Complex) -> Complex:
        weights, first, stop = weights.astype(np.complex64), self._cuts[0], self._cuts[-1]
        if weights.shape[:2] == (1, 1) and len(self._sent.gains) == 1 and not self._opened:
            channel = self._truth(first)
            if len(channel) == 1 and not self._moving:
                return self._combine_first(weights[0, 0], channel[0])
        bands, outputs = weights.shape[1:3]
        out = np.empty((outputs, stop - first, bands, USED // bands), np.complex64)
        for block, part, ports in self._pieces():
            by_band = ports.reshape(*ports.shape[:2], bands, -1).transpose(1, 2, 0, 3)
            out[:, part] = (weights[block] @ by_band).transpose(2, 0, 1, 3)
        return out.reshape(outputs, -1, USED)

    def energy(self) -> Float:
        by_port = (ports.view(np.float32) for *_, ports in self._pieces())
        squares = np.concatenate([np.einsum("psr,psr->sr", rails, rails) for rails in by_port])
        return np.asarray(squares[:, ::2] + squares[:, 1::2])

    def _combine_first(self, weights: Complex, channel: Complex) -> Complex:
        """Fold the weights into a flat, still channel, and draw only the noise that they pass."""
        out = self._sent.mixed(weights @ channel)
        values, vectors = np.linalg.eigh((weights @ weights.conj().T).astype(np.complex128))
        root = vectors * np.sqrt(np.maximum(values, 0) * self.estimate.noise_var)
        noise = root.astype(np.complex64) @ complex_normal(self._rng, (len(out), out[0].size))
        self._shortcut, self._opened = (weights, noise.reshape(out.shape)), True
        out += self._shortcut[1]
        return out

    def _pieces(self) -> Iterator[tuple[int, slice, Complex]]:
        """Yield a block's number, some of its symbols, and those at the ports."""
        self._opened, ports = True, self.estimate.channels.shape[2]
        rng = np.random.Generator(np.random.SFC64(self._noise_seed))
        size = 1 if self._moving else max(1, _VALUES_AT_ONCE // (ports * USED))
        for block, (begin, end) in enumerate(pairwise(self._cuts)):
            for first in range(begin, end, size):
                sent, channel = (
                    self._sent.symbols[:, first : min(first + size, end)],
                    self._truth(first),
                )
                heard = np.zeros((ports, *sent.shape[1:]), np.complex64)
                rows = heard.reshape(ports, -1)
                add_noise(rows, rng, self.estimate.noise_var)
                part = slice(first - self._cuts[0], first - self._cuts[0] + sent.shape[1])
                if self._shortcut:  # a second look must see the noise that the first one did
                    weights, passed = self._shortcut
                    missing = passed[:, part].reshape(len(passed), -1) - weights @ rows
                    rows += np.linalg.pinv(weights, 1e-5) @ missing
                if len(channel) == 1:
                    rows += channel[0] @ sent.reshape(len(sent), -1)
                else:
                    heard += (channel @ sent.transpose(2, 0, 1)).transpose(1, 2, 0)
                yield block, part, heard
