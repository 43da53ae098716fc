"""Detection and estimation, on captures built here with planted errors."""

import numpy as np
import pytest
import sigmf

from dsp import ranging
from dsp.cleaning import SILENCE, clean
from dsp.detect import correlate, find_preamble, find_preambles
from dsp.frame import Frame
from dsp.ofdm import NOISE_PER_SAMPLE, USED
from dsp.presence import interrupted, pilot_snr, split
from dsp.reception import FrameNotFound, ReceiverClocks, Reception
from dsp.sync import device_delays

ONE_RADIO = ReceiverClocks(np.zeros(1), 915.0, exact=False)


def gaussian(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)


def placed(wave, start, length):
    """Delayed by any number of samples, through the Fourier transform."""
    turn = np.exp(-2j * np.pi * np.fft.fftfreq(length) * start)
    return np.fft.ifft(np.fft.fft(wave, length) * turn)


def capture(rng, channel, signals, snr_db):
    noise = gaussian(rng, len(channel), len(signals[0])) * np.sqrt(NOISE_PER_SAMPLE)
    return (channel @ np.array(signals) + noise * 10 ** (-snr_db / 20)).astype(np.complex64)


@pytest.mark.parametrize("seed", range(5))
def test_ranging_finds_time_and_frequency_when_neither_is_known(seed):
    rng, time = np.random.default_rng(seed), np.arange(30_000)
    starts = np.array([1000, 9000, 17_000]) + rng.uniform(0, 4000, 3)
    offsets = rng.uniform(-0.046, 0.046, 3)  # ±50 ppm of 915 MHz, at 1 MS/s
    signals = [
        placed(ranging.sequence(device), start, len(time)) * np.exp(2j * np.pi * offset * time)
        for device, start, offset in zip((5, 0, 2), starts, offsets, strict=True)
    ]
    found = ranging.find_arrivals(capture(rng, gaussian(rng, 2, 3), signals, 5), [0, 1, 2, 5])
    assert found.keys() == {5, 0, 2}
    assert [found[device].start for device in (5, 0, 2)] == pytest.approx(starts, abs=0.2)
    assert [found[device].offset for device in (5, 0, 2)] == pytest.approx(offsets, abs=1.5e-4)


def test_pilots_give_channels_delays_noise_and_who_is_there():
    rng, frame = np.random.default_rng(0), Frame(3, devices=4, groups=6, tasks=2)
    channel, delays = gaussian(rng, 16, 3), np.array([-0.2, 0.05, 0.15])
    signals = [
        placed(frame.waveform(device, device // 2), 700 + delay, frame.samples + 1500)
        for device, delay in enumerate(delays)
    ]
    reception = Reception(frame, [capture(rng, channel, signals, 20)], ONE_RADIO)
    assert reception.starts == pytest.approx(700, abs=0.25)
    assert reception.noise_var == pytest.approx(0.01, rel=0.1)
    assert (pilot_snr(reception) > 0).tolist() == [True, True, True, False]
    measured = device_delays(reception.halves[:, :, :3], frame.device_combs.half_distance)
    assert measured == pytest.approx(delays, abs=0.01)
    assert reception.channels.mean(axis=0)[:, :3] == pytest.approx(channel, abs=0.25)


def test_with_exact_timing_the_estimates_are_as_good_as_the_noise_allows():
    rng, frame = np.random.default_rng(1), Frame(9, devices=4, groups=3, tasks=2, payload=10)
    channel, payload = gaussian(rng, 8, 4), rng.standard_normal((4, 10, USED))
    waves = [frame.waveform(d, d // 2, 1, payload[d], 0.5) for d in range(4)]
    samples = capture(rng, channel, np.pad(waves, ((0, 0), (400, 50))), 30)
    reception = Reception(frame, [samples], ReceiverClocks(np.zeros(1), 915.0, exact=True))
    error = np.mean(np.abs(reception.channels - channel) ** 2)
    assert error == pytest.approx(1e-3 / USED, rel=0.3)
    assert np.abs(reception.sums - channel.reshape(8, 2, 2).sum(axis=2)).max() < 0.02
    separated = reception.combine(np.tile(np.linalg.pinv(channel), (2, 1, 1, 1)))
    assert np.mean(np.abs(separated - 0.5 * payload) ** 2) < 1e-3


@pytest.mark.parametrize("channels", [1, 2, 64])
def test_neither_noise_nor_another_frame_passes_for_the_frame(channels):
    rng, frame = np.random.default_rng(channels), Frame(2, devices=1, groups=2)
    other = np.pad(Frame(1, devices=1, groups=2).waveform(0, 0), 3000)
    for signal in other, 0 * other:
        samples = capture(rng, gaussian(rng, channels, 1), [signal], 20)
        try:
            heard = pilot_snr(Reception(frame, [samples], ONE_RADIO)).any()
        except FrameNotFound:
            heard = False
        assert not heard


def test_dc_and_a_tone_are_taken_out():
    rng, time = np.random.default_rng(2), np.arange(20_000)
    wanted = 0.01 * gaussian(rng, 2, len(time))
    wanted[:, SILENCE:] *= 10
    samples = (wanted + 0.05 + np.exp(2j * np.pi * 0.1234 * time)).astype(np.complex64)
    assert clean(samples).tones == pytest.approx([0.1234], abs=2e-5)
    assert np.mean(np.abs(samples - wanted) ** 2) < 0.01 * np.mean(np.abs(wanted) ** 2)


def test_a_real_foreign_signal_is_not_taken_for_ours(test_data):
    samples = sigmf.sigmffile.fromfile(next(test_data.glob("sigmf/*-meta"))).read_samples()[None]
    assert ranging.find_arrivals(samples, list(range(8))) == {}
    for number in range(5):
        with pytest.raises(FrameNotFound):
            Reception(Frame(number, devices=8, groups=2), [samples.copy()], ONE_RADIO)


@pytest.mark.parametrize("seed", range(6))
def test_the_search_near_the_rise_in_power_agrees_with_the_whole_search(seed):
    rng, preamble = np.random.default_rng(seed), Frame(seed, 1, 1).preamble()
    offsets, time, captures = rng.uniform(-0.05, 0.05, 6), np.arange(3000), []
    for radio, offset in enumerate(offsets):
        signal = placed(preamble, rng.integers(5, 2400) if radio else 0, len(time))
        signal[100:140] += radio == 1  # a click that rises first
        turned = signal * np.exp(2j * np.pi * offset * time) * (radio != 2)
        captures.append(capture(rng, gaussian(rng, 1 + radio % 2, 1), [turned], 30 - 7 * radio))
    noise = [len(c) * NOISE_PER_SAMPLE * 10 ** (0.7 * r - 3) for r, c in enumerate(captures)]
    whole = [find_preamble(c, preamble, o) for c, o in zip(captures, offsets, strict=True)]
    assert find_preambles(captures, preamble, offsets, np.array(noise)) == whole
    assert whole[0] == 0 and whole[2] is None


@pytest.mark.parametrize("length", [50, 51, 399, 400, 1453, 5000])
def test_correlation_in_blocks_is_the_plain_one(length):
    rng = np.random.default_rng(length)
    samples, template = gaussian(rng, 2, length).astype(np.complex64), gaussian(rng, 50)
    match, energy = correlate(samples, template)
    plain = sum(np.abs(np.correlate(row, template)) ** 2 for row in samples)
    np.testing.assert_allclose(match, plain / np.sum(np.abs(template) ** 2), atol=1e-4)
    under = np.convolve(np.sum(np.abs(samples) ** 2, axis=0), np.ones(50) / 50, "valid")
    np.testing.assert_allclose(energy, under, rtol=1e-5)


@pytest.mark.parametrize(("left", "cut"), [(0.2, False), (0.0, True)])
def test_a_fade_is_not_taken_for_a_burst_that_was_cut_off(left, cut):
    rng, frame = np.random.default_rng(3), Frame(4, devices=2, groups=6)
    waves = np.array([frame.waveform(device, 0) for device in range(2)])
    waves[1, -2 * frame.symbol_samples :] *= left
    samples = capture(rng, np.array([[1, 1j], [1, -1]]), np.pad(waves, ((0, 0), (400, 50))), 20)
    devices, radios = interrupted(Reception(frame, [samples], ONE_RADIO))
    assert devices.tolist() == [False, cut] and not radios.any()


def test_a_flipped_bit_in_a_silent_converter_is_not_the_frame():
    preamble, samples = Frame(1, 1, 1).preamble(), np.zeros((1, 4000), np.complex64)
    samples[0, 300], samples[0, 3000 : 3000 + len(preamble)] = 1 / 2048, preamble
    assert find_preambles([samples], preamble, np.zeros(1), np.zeros(1)) == [3000]


def test_two_preambles_that_cancel_seldom_do_so_in_the_next_frame():
    ratios = [[Frame(n, 2, 1).waveform(d, 0)[0] for d in range(2)] for n in range(200)]
    steps = np.angle(np.exp(1j * np.diff(np.diff(np.angle(ratios))[:, 0])))
    assert np.mean(np.abs(steps) < 0.3) < 0.15


@pytest.mark.parametrize(("late", "step"), [(0, 0.3), (600, 1e-3)])
def test_receivers_are_split_by_a_late_device_and_not_by_coarse_rounding(late, step):
    rng, frame = np.random.default_rng(4), Frame(5, devices=2, groups=10)
    waves = [np.pad(frame.waveform(k, 0), (400 + late * k, 700 - late * k)) for k in range(2)]
    samples = capture(rng, np.array([[1, 0.03j], [0.8j, 1] if late else [0.03, 1]]), waves, 35)
    samples[1, 400 : 400 + late] = 0  # then the second receiver misses the first preamble
    rounded = (np.round(samples / step) * step).astype(np.complex64)
    reception = Reception(frame, np.split(rounded, 2), ReceiverClocks(np.zeros(2), 915.0, False))
    assert split(reception).any() == bool(late)
