"""What the link relies on, asked of every backend through ``hw.interfaces`` alone.

With ``--bench FILE`` it is also asked of that file's radios, which then TRANSMIT. Connect them
through attenuators, so that the first receiver hears every device.
"""

import numpy as np
import pytest

import airsum
from airsum.testing import open_all
from dsp import ranging
from dsp.states import nearest_state
from hw.bench import check_serials, open_transmitter

SMALL = {"task": [{"name": name, "data": "digits", "devices": 2} for name in "ab"]}
SMALL |= {"array.antennas": 4, "channel.snr_db": 30, "channel.fading": "static"}
SMALL |= {"radio.profile": "shared-clock"}
SMALL |= {"channel.model": "rician", "channel.k_factor_db": 10}  # no element is in a deep fade
FREE = {"radio.profile": "free-running"}
ANALOG = {"array.mode": "analog", "array.antennas": 8}
USRP = {"radio.driver": "usrp", "radio.virtual": True}
PLUTO = {"radio.driver": "pluto", "radio.virtual": True}
PAIRS = {"radio.tx": [{"devices": [f"{name}/0", f"{name}/1"]} for name in "ab"]}
BACKENDS = {
    "ideal": {"radio.profile": "ideal"},
    "shared-clock": PAIRS | ANALOG,
    "free-running": FREE,
    "usrp": USRP | PAIRS | ANALOG | {"array.bank": "rough", "array.bank_speed": "slow"},
    "pluto": PLUTO | FREE,
    "plutos-to-usrp": PLUTO | FREE | {"radio.rx": [{"driver": "usrp", "channels": [0, 1]}] * 2},
    "pluto-adar1000": PLUTO | ANALOG | PAIRS | {"array.bank": "adar1000"},
    "phaser": PLUTO | ANALOG | {"array.bank": "phaser"},
}


def pytest_generate_tests(metafunc):
    names = [*BACKENDS, *["bench"] * bool(metafunc.config.getoption("--bench"))]
    if "bank" in metafunc.fixturenames:
        names = [name for name in names if "array.mode" in BACKENDS.get(name, ANALOG)]
    metafunc.parametrize("rig", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
def rig(request):
    if request.param == "bench":
        if hasattr(request.config, "workerinput"):
            pytest.fail("a radio opens in one process only, so run --bench without -n")
        experiment = airsum.load_experiment(request.config.getoption("--bench"))
    else:
        experiment = airsum.load_experiment(None, SMALL | BACKENDS[request.param])
        if experiment.radio.driver == "pluto":
            request.getfixturevalue("adi")
    with open_all(experiment) as rig:
        yield rig
        rig.transmitters[0].close()  # a test may have opened it anew


@pytest.fixture
def bank(rig):
    if not rig.bench.bank:
        pytest.skip("this bench has no bank")
    yield rig.bench.bank
    rig.bench.bank.set(np.zeros(rig.bench.bank.info.states.shape[:2], int))


def burst(rig, radio, channel=0):
    """The ranging sequence numbered as the radio, on one of its channels."""
    samples = np.zeros((rig.transmitters[radio].info.channels, ranging.LENGTH), np.complex64)
    samples[channel] = ranging.sequence(radio)
    return samples


def arrival(heard, radio, receiver=0):
    samples = heard.captures[receiver].samples
    padded = np.pad(samples - samples.mean(axis=1, keepdims=True), ((0, 0), (0, 1024)))
    return ranging.find_arrivals(padded, [radio]).get(radio)


def amplitudes(rig):
    """Of transmitter 0 at each channel of receiver 0."""
    heard = rig.transmit({0: burst(rig, 0)})
    samples = heard.captures[0].samples[:, round(arrival(heard, 0).start) :]
    return samples[:, 32 : ranging.LENGTH - 32].std(axis=1)


def test_radios_describe_themselves(rig):
    layout = rig.bench.layout
    infos = [radio.info for radio in (*rig.transmitters, *rig.bench.receivers)]
    check_serials(infos)
    for info, plan in zip(infos, (*rig.bench.transmitters, *layout.receivers), strict=True):
        assert info.channels == len(plan.channels) and info.name.split()[1] == str(plan.index)
        assert info.gain_db == pytest.approx(plan.gain_db, abs=1)
        assert min(info.uncertainty_s, info.lead_s, info.clock_ppm) >= 0
        assert (info.clock_ppm == 0) == layout.shares_clock
        pretends = "emulated" in info.hardware or "virtual" in info.hardware.lower()
        assert pretends == layout.radio.on_air_emulator


@pytest.mark.parametrize("count", [4096, 1001])
def test_a_capture_has_the_size_asked_for_and_holds_fresh_noise(rig, count):
    bench = rig.bench
    first, second = (bench.capture(bench.clock.now() + 0.2, count) for _ in range(2))
    for receiver, capture, later in zip(bench.receivers, first, second, strict=True):
        samples = capture.samples
        assert (samples.shape, samples.dtype) == ((receiver.info.channels, count), np.complex64)
        assert samples.flags.writeable and not capture.overflow
        assert samples.std(axis=1).min() > 0 and np.abs(samples).max() < 1
        assert not np.array_equal(samples, later.samples)


def test_the_sample_count_keeps_time_with_the_clock(rig):
    clock, rate_hz = rig.bench.clock, rig.experiment.radio.sample_rate_hz
    for radio in rig.transmitters:
        started_s, count = clock.now(), radio.position()
        clock.sleep_until(started_s + 0.3)
        counted_s = (radio.position() - count) / rate_hz
        tolerance_s = 2 * radio.info.uncertainty_s + 1e-4
        assert counted_s == pytest.approx(clock.now() - started_s, abs=tolerance_s)


def test_every_channel_is_heard_unmirrored_within_the_stated_time_and_frequency(rig):
    per_sample = rig.bench.layout.frequency_hz / rig.experiment.radio.sample_rate_hz
    for index, radio in enumerate(rig.transmitters):
        for channel in range(radio.info.channels):
            heard = rig.transmit({index: burst(rig, index, channel)})
            assert heard.outcomes == {index: "sent"}
            for place, receiver in enumerate(rig.bench.receivers):
                found = arrival(heard, index, place)
                assert found, f"{receiver.info.name} did not hear {radio.info.name}"
                assert abs(found.start - heard.start) <= heard.slack + 1
                ppm = radio.info.clock_ppm + receiver.info.clock_ppm
                assert abs(found.offset) <= ppm * 1e-6 * per_sample + 2e-4


def test_transmitters_keep_their_origins_from_burst_to_burst(rig):
    if len(rig.transmitters) < 2:
        pytest.skip("this bench has one transmitter")
    pair, rate_hz = rig.transmitters[:2], rig.experiment.radio.sample_rate_hz
    clock, origins, lags = rig.bench.clock, [radio.position() for radio in pair], []
    origin_s = clock.now()
    slack_s = sum(r.info.uncertainty_s for r in (*pair, rig.bench.receivers[0])) + 0.02
    for _ in range(3):
        wait_s = clock.now() - origin_s + max(r.info.lead_s for r in pair) + slack_s + 0.1
        for index, radio in enumerate(pair):  # 5,000 samples apart, so neither masks the other
            radio.send(origins[index] + round(wait_s * rate_hz) + 5000 * index, burst(rig, index))
        count = round(2 * slack_s * rate_hz) + 10_000
        samples = rig.bench.capture(origin_s + wait_s - slack_s, count)[0].samples
        assert [radio.confirm() for radio in pair] == ["sent", "sent"]
        found = ranging.find_arrivals(samples - samples.mean(axis=1, keepdims=True), [0, 1])
        lags.append((wait_s, found[1].start - found[0].start))
    (first_s, first), (middle_s, middle), (last_s, last) = lags
    assert middle == pytest.approx(np.interp(middle_s, [first_s, last_s], [first, last]), abs=1)
    ppm = sum(radio.info.clock_ppm for radio in pair)
    assert abs(last - first) <= ppm * 1e-6 * (last_s - first_s) * rate_hz + 1


def test_a_burst_is_sent_once_and_captured_once(rig):
    assert arrival(rig.transmit({0: burst(rig, 0)}), 0)
    assert arrival(rig.transmit({0: 0 * burst(rig, 0)}), 0) is None


def test_a_burst_whose_time_has_passed_is_reported_and_not_sent(rig):
    radio, bench = rig.transmitters[0], rig.bench
    rate_hz = rig.experiment.radio.sample_rate_hz
    radio.send(radio.position() - round(0.2 * rate_hz), burst(rig, 0))
    samples = bench.capture(bench.clock.now(), round(0.3 * rate_hz))[0].samples
    assert radio.confirm() == "late"
    assert not ranging.find_arrivals(samples, [0])
    assert arrival(rig.transmit({0: burst(rig, 0)}), 0)


def test_muting_drops_a_queued_burst_and_the_next_one_goes_out(rig):
    listen = rig.queue({0: burst(rig, 0)})
    for _ in range(2):
        rig.transmitters[0].mute()
    heard = listen()
    assert arrival(heard, 0) is None and heard.outcomes != {0: "sent"}
    assert arrival(rig.transmit({0: burst(rig, 0)}), 0)


def test_closing_drops_a_queued_burst_and_frees_the_radio(rig):
    radio, bench = rig.transmitters[0], rig.bench
    rate_hz = rig.experiment.radio.sample_rate_hz
    radio.send(radio.position() + round((radio.info.lead_s + 0.15) * rate_hz), burst(rig, 0))
    radio.close()
    count = round((radio.info.lead_s + 0.3) * rate_hz)
    samples = bench.capture(bench.clock.now(), count)[0].samples
    rig.transmitters[0] = open_transmitter(bench.transmitters[0], bench.air)
    assert not ranging.find_arrivals(samples, [0])
    assert arrival(rig.transmit({0: burst(rig, 0)}), 0)


def test_the_receive_gain_moves_the_level_by_what_it_reads_back(rig):
    receiver = rig.bench.receivers[0]
    planned_db, before = receiver.info.gain_db, amplitudes(rig)
    try:
        step_db = receiver.set_gain_db(np.float32(planned_db - 6.3)) - planned_db
        assert step_db == pytest.approx(-6.3, abs=1)
        assert 20 * np.log10(amplitudes(rig).max() / before.max()) == pytest.approx(step_db, abs=1)
        assert -100 < receiver.set_gain_db(-1000) < planned_db
    finally:
        assert receiver.set_gain_db(planned_db) == planned_db


def test_a_bank_has_a_table_of_states_for_every_element(rig, bank):
    layout = rig.bench.layout
    assert bank.info.states.shape[:2] == (len(layout.tasks), layout.elements)
    assert bank.info.states.shape[2] >= 2 and np.isfinite(bank.info.states).all()
    assert bank.info.settle_s >= 0 and (hasattr(bank, "sweep") or not bank.info.fast)


def test_an_element_moves_its_own_chain_alone_and_the_same_codes_bring_it_back(rig, bank):
    states = bank.info.states[0, :1]
    codes = np.zeros(bank.info.states.shape[:2], int)
    levels = []
    for turn in (1, 1j, -1, 1):
        codes[0, 0] = nearest_state(states[:, 0] * turn, states)[0]
        bank.set(codes)
        levels.append(amplitudes(rig))
    swing = np.ptp(levels, axis=0) / np.max(levels, axis=0)
    assert swing[0] > 0.1 and (swing[1:] < 0.05).all()
    np.testing.assert_allclose(levels[3], levels[0], rtol=0.05)
