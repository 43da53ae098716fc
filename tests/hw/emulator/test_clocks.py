"""Crystals, start times and LOs, measured from the signal and held to their formulas."""

from itertools import pairwise

import numpy as np
import pytest

from hw.emulator.chains import RX_LEVEL
from hw.emulator.radios import EmulatedReceiver, EmulatedTransmitter

N = np.arange(40_000)
CORE = slice(200, -200)


def tone(frequency):
    return (0.2 * np.exp(2j * np.pi * frequency * N)).astype(np.complex64)


def frequency_of(samples):
    """In cycles per sample. Single precision cannot add up thousands of turns."""
    phase_rad = np.unwrap(np.angle(samples[CORE].astype(complex)))
    return np.polyfit(N[CORE], phase_rad, 1)[0] / (2 * np.pi)


def transmit(air, samples, after_s=0.1):
    """Send from a true time, and listen from then."""
    first = air.index(after_s)
    air.tx[0].emit(round(float(air.tx[0].count_at(first / air.rate_hz))), samples[None])
    heard = air.radiated(first, len(samples))[0]
    air.sleep_until(air.now() + after_s + 0.1)
    return heard


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("role", ["tx", "rx"])
def test_one_crystal_moves_carrier_and_sample_rate(make_air, role, seed):
    air = make_air(seed=seed, crystal_ppm=25)
    error = float(getattr(air, role)[0].oscillator.error(1.0))
    up, down = (
        frequency_of(transmit(air, tone(f)) if role == "tx" else air.hear(tone(f))[0])
        for f in (0.25, -0.25)
    )
    # Sent: f·(1 + ε) + ε·fc. Received: (f − ε·fc) / (1 + ε).
    stretch, shift = (1 + error, error) if role == "tx" else (1 / (1 + error), -error / (1 + error))
    assert (up + down) / 2 * 1e6 == pytest.approx(shift * 915e6, abs=0.01)
    assert (up - down) / 0.5 == pytest.approx(stretch, abs=2e-8)


def test_crystals_fill_their_tolerance_and_drift_at_the_stated_rate(make_air):
    air = make_air((200,), crystal_ppm=25, drift_ppm_per_s=0.02)
    time_s = np.arange(0, 1000.0)
    ppm = 1e6 * np.array([tx.oscillator.error(time_s) for tx in air.tx])
    assert np.abs(ppm).max() <= 25 and ppm.min() < -20 and ppm.max() > 20
    assert np.sqrt(np.mean(np.diff(ppm) ** 2)) == pytest.approx(0.02, rel=0.03)


def test_drift_reaches_the_carrier_and_the_count_is_its_integral(make_air):
    air = make_air(drift_ppm_per_s=0.1)
    tx = air.tx[0]
    for time_s in (10.0, 25.0):
        air.sleep_until(time_s)
        offset_hz = frequency_of(transmit(air, tone(0))) * 1e6
        assert offset_hz == pytest.approx(tx.oscillator.error(time_s + 0.12) * 915e6, abs=0.05)
    grid_s = np.arange(0.005, 100, 0.01)
    counted = np.sum(1 + tx.oscillator.error(grid_s)) * 0.01 * 1e6
    assert tx.count_at(100.0) - tx.count_at(0.0) == pytest.approx(counted, abs=1e-3)
    assert tx.time_of(tx.count_at(12_345.678)) == pytest.approx(12_345.678, abs=1e-9)


def test_a_burst_is_off_by_an_unknown_origin_with_a_fraction(make_air):
    air = make_air((12,), start_spread_s=0.03)
    pulse = np.exp(-(((np.arange(200) - 100) / 10) ** 2)).astype(np.complex64)
    radios = [EmulatedTransmitter(chains) for chains in air.tx]
    for radio in radios:
        radio.send(radio.position() + 50_000, pulse[None])
    power = np.abs(air.radiated(air.index(), 100_000)) ** 2
    off = power @ np.arange(100_000) / power.sum(axis=1) - 50_100
    np.testing.assert_allclose(off, [-chains.origin for chains in air.tx], atol=0.01)
    assert 15_000 < np.abs(off).max() <= radios[0].info.uncertainty_s * 1e6
    assert np.std(off % 1) > 0.15


def test_each_capture_of_each_radio_starts_within_the_jitter(make_air):
    air = make_air(array={"antennas": 4}, radio={"profile": "shared-clock"})
    radios, offsets = [EmulatedReceiver(chains) for chains in air.rx], []
    for _ in range(10):
        start_s = air.now() + 0.01
        air.radiate(0, air.index(0.013), np.hanning(21).astype(np.complex64))
        for radio in radios:
            radio.arm(start_s, 6000)
        for radio in radios:
            offsets.append(np.abs(radio.collect().samples).sum(axis=0).argmax() - 3010)
    assert 1000 < np.abs(offsets).max() <= radios[0].info.uncertainty_s * 1e6 + 3
    assert len(set(offsets)) > 17


def test_the_lo_phase_is_random_holds_through_silence_and_changes_on_retuning(make_air):
    air = make_air((100,), lo_phase_deg=180)
    assert abs(np.mean([np.exp(2j * np.pi * tx.oscillator.lo_cycles) for tx in air.tx])) < 0.25
    air = make_air(lo_phase_deg=180)
    first, later = (transmit(air, tone(0))[CORE].mean() / 0.2 for _ in range(2))
    assert first == pytest.approx(np.exp(2j * np.pi * air.tx[0].oscillator.lo_cycles), abs=0.005)
    assert later == pytest.approx(first, abs=1e-4)
    air.tx[0].retune()
    assert abs(transmit(air, tone(0))[CORE].mean() / 0.2 - first) > 0.05
    heard = air.hear(tone(0))[0, CORE].mean() / (0.2 * RX_LEVEL * air.channel.taps(0).item())
    assert heard == pytest.approx(np.exp(-2j * np.pi * air.rx[0].oscillator.lo_cycles), abs=0.005)


@pytest.mark.parametrize("role", ["tx", "rx"])
def test_phase_noise_has_its_rms_and_a_first_order_spectrum(make_air, role):
    air = make_air(phase_noise_deg=3.0, phase_noise_hz=500.0)
    carrier = np.full(1_000_000, 0.2, np.complex64)
    heard = (transmit(air, carrier) if role == "tx" else air.hear(carrier)[0])[CORE]
    phase_deg = np.angle(heard / heard.mean(), deg=True)
    assert phase_deg.std() == pytest.approx(3.0, rel=0.06)
    for lag in (128, 320, 640):
        correlation = np.mean(phase_deg[lag:] * phase_deg[:-lag]) / phase_deg.var()
        assert correlation == pytest.approx(np.exp(-2 * np.pi * 500e-6 * lag), abs=0.06)


def test_a_converter_offset_shifts_the_carrier_alone(make_air):
    air = make_air(converter_offset_hz=700.0)
    for frequency in (0.25, -0.25):
        assert frequency_of(air.hear(tone(frequency))[0]) == pytest.approx(frequency + 7e-4, 1e-7)


def test_pieces_join_without_a_seam(make_air):
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 6000))
    signal = np.convolve(noise[0] + 1j * noise[1], np.hanning(7) / 3, "same").astype(np.complex64)
    heard = []
    for cuts in ([0, 6000], [0, 1, 777, 4096, 6000]):
        air = make_air(radio={"profile": "free-running"}, phase_noise_deg=0.0)
        start = round(float(air.tx[0].count_at(1.1)))
        for at, stop in pairwise(cuts):
            air.tx[0].emit(start + at, signal[None, at:stop])
        heard.append(air.radiated(air.index(0.1) - 100, 6200))
    assert np.abs(heard[0]).max() > 0.1
    np.testing.assert_allclose(heard[1], heard[0], atol=1e-3)


def test_the_profiles_differ_only_in_the_crystal(make_air):
    ideal, shared, free = (
        make_air(array={"antennas": 6}, radio={"profile": profile})
        for profile in ("ideal", "shared-clock", "free-running")
    )
    assert not ideal.tx[0].origin and not ideal.tx[0].errors.image.any()
    assert [len(rx.plan.channels) for rx in free.rx] == [2, 2, 2]
    assert len({float(radio.oscillator.error(1.0)) for radio in free.tx + free.rx}) == 4
    for locked, loose in zip(shared.tx + shared.rx, free.tx + free.rx, strict=True):
        assert locked.oscillator.error(1.0) == 0 and locked.origin == loose.origin
        np.testing.assert_array_equal(locked.errors.gain, loose.errors.gain)
