"""The compiled loops, against plain formulas."""

import numpy as np
import pytest
from scipy import stats

from dsp.noise import add_noise, complex_normal, stream
from dsp.noise_kernels import LANES, sfc64
from dsp.resample import resample


def added_noise(rng, shape, var=1.0):
    samples = np.zeros(shape, np.complex64)
    add_noise(samples, rng, var)
    return samples


def test_each_lane_is_numpys_own_generator():
    generators = [np.random.SFC64(seed) for seed in range(LANES)]
    state = np.array([generator.state["state"]["state"] for generator in generators]).T.copy()
    out = np.empty((100, LANES), np.uint64)
    sfc64(state, out)
    assert ([generator.random_raw(100) for generator in generators] == out.T).all()


@pytest.mark.parametrize("draw", [complex_normal, added_noise])
def test_noise_is_circular_gaussian_out_to_its_tails(draw):
    noise = draw(stream(0, "test"), (8, 1_000_001), 2.0).ravel()
    rails = noise.view(np.float32)
    assert stats.kstest(rails[:400_000], "norm").pvalue > 0.01
    assert stats.kstest(np.angle(noise[:200_000]), stats.uniform(-np.pi, 2 * np.pi).cdf)[1] > 0.01
    for sigmas in 2, 3, 4, 4.5:
        expected = rails.size * 2 * stats.norm.sf(sigmas)
        assert abs(np.sum(np.abs(rails) > sigmas) - expected) < 4 * expected**0.5


@pytest.mark.parametrize("draw", [complex_normal, added_noise])
def test_noise_is_white_and_independent_across_antennas(draw):
    noise = draw(stream(1, "test"), (16, 1 << 16))
    limit = 4.5 / np.sqrt(noise.shape[1])
    assert np.abs(noise @ noise.conj().T / noise.shape[1] - np.eye(16)).max() < limit
    assert np.abs(noise @ noise.T / noise.shape[1]).max() < 1.5 * limit
    flat = noise.ravel()
    for signal in flat, np.abs(flat) ** 2 - 1:
        lags = np.fft.ifft(np.abs(np.fft.fft(signal)) ** 2)[1:] / flat.size
        assert np.abs(lags).max() < 6 / np.sqrt(flat.size)


def test_a_stream_depends_on_its_seed_and_labels_alone():
    draws = [complex_normal(stream(*key), (9,)) for key in [(1, "a"), (1, "a"), (1, "b"), (2, "a")]]
    assert [(draw == draws[0]).all() for draw in draws] == [True, True, False, False]


@pytest.mark.parametrize("seed", range(8))
def test_resampling_a_tone_gives_the_tone_at_the_new_times(seed):
    rng = np.random.default_rng(seed)
    tone, shift = rng.uniform(-0.42, 0.42), rng.uniform(-0.05, 0.05)
    start, step = rng.uniform(20, 30), 1 + rng.uniform(-50e-6, 50e-6)
    samples = np.exp(2j * np.pi * tone * np.arange(20_100))[None]
    n = np.arange(20_000)
    exact = np.exp(2j * np.pi * (tone * (start + step * n) + shift * n))
    assert np.mean(np.abs(resample(samples, len(n), start, step, shift) - exact) ** 2) < 10**-4.4
