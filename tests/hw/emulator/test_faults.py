"""Injected faults, and that everything follows from the seed."""

import numpy as np
import pytest

from dsp.ofdm import RMS
from hw.emulator.chains import RX_LEVEL
from hw.emulator.radios import EmulatedReceiver, EmulatedTransmitter

RAMP = np.linspace(0.1, 0.5, 1000, dtype=np.complex64)


@pytest.fixture
def struck(make_air):
    """Two devices in round 1, with this fault."""

    def make(impairments=None, array=None, radio=None, **fault):
        radio = {"fault": [fault], **(radio or {})}
        air = make_air((2,), array=array, radio=radio, **impairments or {})
        air.begin_round(1)
        return air

    return make


def burst(air):
    """Both devices send the ramp: their outcomes, and what left their antennas."""
    radios, first = [EmulatedTransmitter(chains) for chains in air.tx], air.index(0.1)
    for radio in radios:
        radio.send(radio.position() + 100_000, RAMP[None])
    return [radio.confirm() for radio in radios], air.radiated(first, 2000)


def test_an_underflow_cuts_the_burst_and_says_so_as_often_as_asked(struck):
    air = struck(kind="underflow", device="a/1", count=2)
    for _ in range(2):
        outcomes, sent = burst(air)
        assert outcomes == ["sent", "underflow"]
        assert np.count_nonzero(sent, axis=1).tolist() == [1000, 500]
    assert burst(air)[0] == ["sent", "sent"]


def test_an_underflow_loses_the_origin(struck):
    air = struck({"start_spread_s": 0.03}, kind="underflow", device="a/1")
    before = [tx.origin for tx in air.tx]
    burst(air)
    assert air.tx[0].origin == before[0] and abs(air.tx[1].origin - before[1]) > 1


def test_a_late_burst_goes_unnoticed_by_its_radio(struck):
    outcomes, sent = burst(struck(kind="late", device="a/0", delay_s=2.5e-4))
    assert outcomes == ["sent", "sent"]
    np.testing.assert_array_equal(sent[0], np.roll(sent[1], 250))


def test_a_silent_device_is_silent_for_its_round_only(struck):
    air = struck(kind="silent", device="a/0", round=2)
    for round in (1, 2, 3):
        air.begin_round(round)
        outcomes, sent = burst(air)
        assert outcomes == ["sent", "sent"] and sent.any(axis=1).tolist() == [round != 2, True]


def test_an_overflow_drops_samples_of_one_receiver(struck):
    radio = {"rx": [{}, {}]}
    air = struck(array={"antennas": 2}, radio=radio, kind="overflow", receiver=1)
    air.radiate(0, air.index(), RAMP)
    radios = [EmulatedReceiver(chains) for chains in air.rx]
    for radio in radios:
        radio.arm(air.now(), 800)
    for index, radio in enumerate(radios):
        capture = radio.collect()
        steps = np.diff(np.abs(capture.samples[0]))
        assert capture.samples.shape == (1, 800)
        assert capture.overflow == (steps.max() > 2 * steps.min()) == (index == 1)


def test_a_tone_has_its_offset_and_its_power_against_one_device(struck):
    air = struck(array={"antennas": 2000}, kind="tone", offset_hz=-125e3, power_db=6)
    heard = air.hear(np.zeros(64)) / (RX_LEVEL * RMS)
    assert 10 * np.log10(np.mean(np.abs(heard) ** 2)) == pytest.approx(6, abs=0.3)
    np.testing.assert_allclose(heard[:, 1:], heard[:, :-1] * np.exp(-2j * np.pi / 8), atol=1e-4)


def test_a_fault_strikes_with_its_probability_and_picks_any_device(struck):
    air, silent = struck(kind="silent", probability=0.3), []
    for round in range(1, 601):
        air.begin_round(round)
        silent += air.faults.silent
    assert np.bincount(silent) / 600 == pytest.approx([0.15, 0.15], abs=0.045)


def test_a_burst_inside_the_queue_is_not_sent(make_air):
    outcomes, sent = burst(make_air(queue_s=0.11))
    assert outcomes == ["late"] and not sent.any()


def test_the_seed_decides_everything_and_a_snapshot_resumes(make_air):
    def make(seed):
        radio = {"profile": "free-running", "fault": [{"kind": "underflow", "round": 1}]}
        return make_air((2,), seed=seed, array={"antennas": 4}, channel={"snr_db": 9}, radio=radio)

    def play(air, round):
        air.begin_round(round)
        start_s = air.now() + 0.06
        burst(air)
        return np.vstack([rx.sample(start_s, 80_000) for rx in air.rx])

    first, twin, resumed, other = make(1), make(1), make(1), make(2)
    heard = play(first, 1)
    np.testing.assert_array_equal(play(twin, 1), heard)
    assert not np.allclose(play(other, 1), heard, atol=1e-3)
    resumed.restore(first.snapshot())
    np.testing.assert_array_equal(play(resumed, 2), play(first, 2))
