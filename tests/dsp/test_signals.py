"""Kernels that read samples where they lie, against plain numpy on padded copies."""

import numpy as np
import pytest

from dsp.alignment import Alignment, ReceiverClocks
from dsp.frame import PREAMBLE, Frame
from dsp.frontend import peak
from dsp.noise import complex_normal, stream
from dsp.ofdm import RMS, Numerology, demodulate, modulate, pseudo_random_phases
from dsp.signals import Signals, add_mixture, add_sources

SEEDS = pytest.mark.parametrize("seed", range(12))


@SEEDS
def test_stretches_add_up_wherever_they_begin_and_end(seed):
    rng = stream(seed, "stretches")
    sources, rows, first, count, at = rng.integers(
        [1, 1, 100, 1, 0], [40, 12, 300, 200, 20]
    ).tolist()
    line, stretches = np.zeros((sources, 1000), complex), []
    for source in rng.integers(sources, size=rng.integers(80)).tolist():
        start, length = rng.integers(500, size=2).tolist() if rng.random() < 0.5 else (0, 700)
        samples = complex_normal(rng, (2 * length,))[::2].astype(rng.choice(["F", "D"]))
        line[source, start : start + length] += samples
        stretches.append((source, start, samples))
    signals, gains = Signals(stretches), complex_normal(rng, (rows, sources))
    wanted, after = line[:, first : first + count], 30 - at

    mixed = np.ones((rows, count + 30), np.complex64)
    add_mixture(signals.table, first, count, gains, mixed.view(np.float32), at)
    np.testing.assert_allclose(mixed - 1, np.pad(gains @ wanted, [(0, 0), (at, after)]), atol=1e-4)
    some = np.ones((sources // 2, count + 30), np.complex64)
    add_sources(signals.table, first, count, sources // 3, some.view(np.float32), at)
    wanted = wanted[sources // 3 :][: len(some)]
    np.testing.assert_allclose(some - 1, np.pad(wanted, [(0, 0), (at, after)]), atol=1e-4)


@SEEDS
@pytest.mark.parametrize("exact", [True, False])
def test_ports_on_their_own_clocks_are_mixed_as_their_tones_predict(seed, exact):
    rng, frame = stream(seed, "clocks"), Frame(0, 1, 2, payload=40)
    sizes = rng.integers(1, 6, size=rng.integers(1, 7))
    radio_of, errors = np.arange(len(sizes)).repeat(sizes), rng.uniform(-4e-5, 4e-5, len(sizes))
    clocks = ReceiverClocks(errors * (not exact), 900.0, exact)
    starts = rng.integers(20, 90, len(sizes))[radio_of] + rng.random(len(radio_of)) * (not exact)
    tones = rng.uniform(-0.4, 0.4, (len(radio_of), 1))
    samples = np.exp(2j * np.pi * tones * np.arange(frame.samples + 200)).astype(np.complex64)
    alignment = Alignment(frame, np.split(samples, np.cumsum(sizes)[:-1]), clocks, starts)

    def truth(first, symbols):
        n = np.arange(first * frame.symbol_samples, (first + symbols) * frame.symbol_samples)
        error = clocks.errors[radio_of, None]
        return np.exp(2j * np.pi * (tones * (starts[:, None] + (1 + error) * n) + 900 * error * n))

    firsts, symbols = np.array([1, 5, 30]), np.array([3, 19, 1])
    weights = complex_normal(rng, (3, 2, len(radio_of)), 1 / len(radio_of))
    wanted = np.hstack([w @ truth(*run) for w, *run in zip(weights, firsts, symbols, strict=True)])
    np.testing.assert_allclose(alignment.mixed(weights, firsts, symbols), wanted, atol=0.03)
    ports = alignment.ports[-1]
    wanted = np.stack([truth(first, 2)[ports] for first in firsts], axis=1)
    np.testing.assert_allclose(alignment.runs(firsts, 2, ports), wanted, atol=0.02)


@pytest.mark.parametrize("kind", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [Numerology(), Numerology(9, 2, 1, 100, 3, 40)])
def test_symbols_are_the_inverse_transform_of_their_subcarriers(shape, kind):
    grid = complex_normal(stream(0), (1100, shape.used))
    grid = (grid if np.issubdtype(kind, np.complexfloating) else grid.real).astype(kind)
    numbers = 500 + np.arange(len(grid))
    turned = grid * pseudo_random_phases(1, (509, shape.used))[numbers % 509]
    waves = np.exp(2j * np.pi * np.outer(shape.frequencies, np.arange(-shape.prefix, shape.fft)))
    samples = modulate(grid, 500, shape)
    np.testing.assert_allclose(samples, (turned @ waves).ravel() * RMS / shape.used**0.5, atol=1e-5)
    np.testing.assert_allclose(demodulate(samples[None], numbers, shape)[0], grid, atol=1e-4)


def test_a_frame_overwrites_every_sample_that_it_is_lent():
    frame = Frame(3, 5, 4, tasks=2, payload=700, repeats=2)
    payload, gains = complex_normal(stream(0), (700, 192)), np.array([1, 2j, -3, 0.5])
    lent = np.full(frame.samples, np.nan, np.complex64)
    frame.waveform(1, 0, 0.5j, payload, gains, lent)
    grid = demodulate(lent[None], frame.first_symbol + np.arange(frame.symbols))[0]
    pilots = (frame.group_starts[:, None] + np.arange(frame.group_symbols)).ravel()
    wanted = 0.5j * payload * gains.repeat(48)
    np.testing.assert_allclose(np.delete(grid, pilots, axis=0)[PREAMBLE:], wanted, atol=1e-4)
    with pytest.raises(ValueError, match="cannot be filled"):
        frame.waveform(1, 0, 1, payload[:-1], 1)
    with pytest.raises(ValueError, match="no room"):
        frame.waveform(1, 0, 1, payload, 1, lent[: -frame.symbol_samples])


def test_the_peak_is_on_either_rail_and_of_either_sign():
    samples = complex_normal(stream(0), (3, 1001))
    samples[2, -1] = 1 - 9j
    assert peak(samples) == 9 and peak(samples[:, ::2] * 1j) == 9
