"""The bad habits of a Pluto, as an unmodified pyadi-iio meets them on a virtual one."""

import errno

import numpy as np
import pytest

from hw.virtual.iiod.pace import ScriptPace

SIZE = 4096
STATUS = 0x80000088


def tone(cycles):
    return 2**14 * np.exp(2j * np.pi * cycles / SIZE * np.arange(SIZE))


def peak(samples):
    """The strongest line: its cycles in a buffer, and its complex amplitude."""
    spectrum = np.fft.fft(samples) / SIZE
    line = int(np.abs(spectrum).argmax())
    return (line + SIZE // 2) % SIZE - SIZE // 2, spectrum[line]


@pytest.fixture
def said():
    return []


@pytest.fixture
def sdr(adi, make_rack, stack, said):
    """One Pluto that hears itself, on another frequency than the bench's."""
    rack = make_rack(say=said.append, impairments={"lo_phase_deg": 180.0})
    sdr = adi.Pluto(rack.plutos[0].port.address)
    stack.callback(sdr.rx_destroy_buffer)
    stack.callback(sdr.tx_destroy_buffer)
    sdr.sample_rate, sdr.rx_buffer_size, sdr.tx_cyclic_buffer = 1e6, SIZE, True
    sdr.rx_lo = sdr.tx_lo = 2_000_000_000
    sdr.gain_control_mode_chan0 = "manual"
    sdr.rx_hardwaregain_chan0, sdr.tx_hardwaregain_chan0 = 30, -30
    return sdr


def fresh(sdr):
    sdr.rx_destroy_buffer()
    return sdr.rx()


def test_four_kernel_buffers_keep_old_samples_and_overflow(sdr):
    adc = sdr.ctx.find_device("cf-ad9361-lpc")
    sdr.tx(tone(100))
    sdr.rx()
    adc.reg_write(STATUS, 4)
    loud = abs(peak(sdr.rx())[1])
    assert adc.reg_read(STATUS) == 0
    sdr.tx_hardwaregain_chan0 = -50
    assert adc.reg_read(STATUS) == 4
    levels = [abs(peak(sdr.rx())[1]) / loud for _ in range(5)]
    assert levels == pytest.approx([1, 1, 1, 0.1, 0.1], rel=0.02)
    assert adc.reg_read(STATUS) == 4
    adc.reg_write(STATUS, 4)
    assert adc.reg_read(STATUS) == 0


def test_buffers_that_are_read_in_time_join_without_a_gap(sdr):
    sdr.tx(tone(100))
    samples = np.concatenate([sdr.rx() for _ in range(12)])[100:]
    assert np.abs(np.angle(samples[1:] / samples[:-1]) - 2 * np.pi * 100 / SIZE).max() < 0.1


def test_under_agc_a_gain_is_ignored_and_the_level_is_held(sdr):
    sdr.gain_control_mode_chan0 = "slow_attack"
    sdr.ctx.find_device("ad9361-phy").find_channel("voltage0").attrs["hardwaregain"].value = "5"
    assert sdr.rx_hardwaregain_chan0 == 30
    sdr.tx(tone(100))
    for sdr.tx_hardwaregain_chan0 in -10, -50:
        assert abs(peak(fresh(sdr))[1]) == pytest.approx(410, rel=0.2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rx_lo", 100_000_000),
        ("tx_lo", 5_800_000_000),
        ("tx_hardwaregain_chan0", 1),
        ("rx_hardwaregain_chan0", 72),
        ("sample_rate", 62e6),
        ("gain_control_mode_chan0", "loud"),
        ("dds_scales", [1.5]),
    ],
)
def test_a_value_out_of_range_is_an_error(sdr, name, value):
    with pytest.raises(OSError) as raised:
        setattr(sdr, name, value)
    assert raised.value.errno == errno.EINVAL


def test_without_a_buffer_the_dac_falls_back_to_its_tones(sdr):
    sdr.tx(tone(-100))
    assert peak(fresh(sdr))[0] == -100
    sdr.tx_destroy_buffer()
    assert peak(fresh(sdr))[0] == round(0.1 * SIZE)
    sdr.dds_single_tone(-250_000, 0.5)
    assert peak(fresh(sdr))[0] == -SIZE // 4
    sdr.dds_scales = [0] * 4
    assert np.abs(fresh(sdr))[100:].max() < 3


def test_each_tuning_has_a_new_phase_and_an_offset_moves_the_signal(sdr):
    sdr.tx(np.full(SIZE, 2.0**14))
    assert abs(peak(fresh(sdr))[1]) < 1  # the receiver's DC tracking has eaten it
    chain = sdr.ctx.find_device("ad9361-phy").find_channel("voltage0")
    chain.attrs["bb_dc_offset_tracking_en"].value = "0"
    before = peak(fresh(sdr))[1]
    assert peak(fresh(sdr))[1] == pytest.approx(before, rel=0.01)
    sdr.tx_lo = sdr.tx_lo
    after = peak(fresh(sdr))[1]
    assert abs(after) == pytest.approx(abs(before), rel=0.02)
    assert abs(np.angle(after / before)) > 0.1
    sdr.rx_lo -= 125_000
    assert peak(fresh(sdr))[0] == SIZE // 8
    sdr.rx_lo += 10_000_000
    assert np.abs(fresh(sdr))[100:].max() < 3


def test_a_stream_that_runs_dry_raises_the_underflow_flag(sdr):
    dac = sdr.ctx.find_device("cf-ad9361-dds-core-lpc")
    sdr.tx_cyclic_buffer = False
    sdr.tx(tone(7))
    sdr.tx(tone(9))
    dac.reg_write(STATUS, 1)
    assert (peak(sdr.rx())[0], dac.reg_read(STATUS)) == (7, 0)
    assert (peak(sdr.rx())[0], dac.reg_read(STATUS)) == (9, 1)


def test_a_script_that_only_transmits_is_not_held_up(sdr):
    air = sdr.ctx.find_device("emulated-air").attrs
    sdr.tx_cyclic_buffer = False
    before_s = float(air["time_s"].value)
    for _ in range(20):
        sdr.tx(tone(7))
    assert float(air["time_s"].value) - before_s > 15 * SIZE / 1e6
    assert air["radiating"].value == "1"


def test_what_is_not_emulated_is_said(sdr, said):
    sdr.sample_rate = 2e6
    sdr.rx()
    assert "radio.sample_rate_hz=2000000" in said[-1]
    sdr.ctx.find_device("iio-axi-tdd-0").attrs["enable"].value = "1"
    with pytest.raises(OSError):
        fresh(sdr)
    assert "the TDD engine is on, which is not emulated" in said[-1]


def test_digital_loopback_returns_the_top_twelve_bits_and_then_zeros(sdr):
    ramp = np.arange(2048) - 1j * np.arange(2048)
    sdr.loopback = 1
    sdr.tx(16 * ramp)
    heard = [sdr.rx() for _ in range(12)][-1]
    assert (heard[heard.real.argmin() :][:2048] == ramp).all()
    sdr.tx_destroy_buffer()
    sdr.disable_dds()
    assert not fresh(sdr)[1:].any()  # the first sample may have begun before the stop


def test_the_flags_rise_while_a_script_sleeps(sdr, monkeypatch, soon):
    dac, adc = (sdr.ctx.find_device(f"cf-ad9361-{name}") for name in ("dds-core-lpc", "lpc"))
    sdr.tx_cyclic_buffer = False
    sdr.tx(tone(7))
    sdr.rx()
    sdr.tx(tone(7))
    dac.reg_write(STATUS, 1)
    adc.reg_write(STATUS, 4)
    assert (dac.reg_read(STATUS), adc.reg_read(STATUS)) == (0, 0)
    monkeypatch.setattr(ScriptPace, "idle_s", 0.02)
    soon(lambda: (dac.reg_read(STATUS), adc.reg_read(STATUS)) == (1, 4))


def test_a_second_reader_rebuilds_the_buffer_and_shares_it(sdr, adi, stack):
    sdr.tx(tone(100))
    sdr.rx()
    sdr.tx_hardwaregain_chan0 = -50  # the queue is now full of the louder tone
    loud = abs(peak(sdr.rx())[1])
    other = adi.Pluto(sdr.uri)
    stack.callback(other.rx_destroy_buffer)
    other.rx_buffer_size = 1000
    assert len(other.rx()) == 1000
    assert abs(peak(sdr.rx())[1]) == pytest.approx(loud / 10, rel=0.05)


def test_a_filter_file_sets_the_rate_that_it_states(sdr, tmp_path):
    chain = "983040000 122880000 61440000 30720000 15360000 7680000"
    path = tmp_path / "filter.ftr"
    path.write_text(f"TX 3 GAIN 0 INT 2\nRX 3 GAIN 0 DEC 2\nRRX {chain}\n" + "1,1\n" * 16)
    sdr.filter = str(path)
    assert sdr.sample_rate == 7_680_000


@pytest.mark.parametrize(
    ("model", "antennas", "hardware", "most_hz"),
    [
        ("rev-c", 1, "Rev.C (AD9363A)", 3.8e9),
        ("rev-c", 2, "Rev.C (AD9361)", 6e9),
        ("rev-c-unlocked", 1, "Rev.C (AD9364)", 6e9),
        ("rev-b", 2, "Rev.B (AD9363A)", 3.8e9),
        ("rev-b-unlocked", 1, "Rev.B (AD9364)", 6e9),
    ],
)
def test_each_model_has_its_own_band(adi, make_rack, stack, model, antennas, hardware, most_hz):
    rack = make_rack(array={"antennas": antennas}, pluto_model=model)
    sdr = adi.Pluto(rack.plutos[0].port.address)
    stack.callback(sdr.rx_destroy_buffer)
    sdr.rx_lo = int(most_hz)
    assert sdr.ctx.attrs["hw_model"].endswith(hardware) and sdr.rx().any()
    with pytest.raises(OSError):
        sdr.rx_lo = int(most_hz) + 1


def test_initialize_restores_the_settings_of_power_on(sdr):
    debug = sdr.ctx.find_device("ad9361-phy").debug_attrs
    debug["adi,frequency-division-duplex-mode-enable"].value = "1"
    debug["adi,ensm-enable-txnrx-control-enable"].value = "0"
    debug["initialize"].value = "1"
    assert (sdr.rx_lo, sdr.gain_control_mode_chan0) == (2_400_000_000, "slow_attack")


def test_rssi_follows_the_input_and_the_state_machine_stops_it(sdr):
    chip = sdr.ctx.find_device("ad9361-phy")

    def rssi_db():
        return float(chip.find_channel("voltage0").attrs["rssi"].value.removesuffix(" dB"))

    sdr.tx(tone(100))
    loud_db = rssi_db()
    sdr.tx_hardwaregain_chan0, sdr.rx_hardwaregain_chan0 = -40, 20
    assert rssi_db() == pytest.approx(loud_db + 10, abs=0.3)
    chip.attrs["ensm_mode"].value = "alert"
    assert rssi_db() > loud_db + 40
    assert 20e3 < int(chip.find_channel("temp0").attrs["input"].value) < 80e3


def test_settings_have_the_file_names_by_which_gnu_radio_addresses_them(sdr):
    channels = sdr.ctx.find_device("ad9361-phy").channels
    assert {attr.filename for channel in channels for attr in channel.attrs.values()} >= {
        "out_altvoltage0_RX_LO_frequency",
        "out_altvoltage1_TX_LO_frequency",
        "in_voltage_sampling_frequency",
        "out_voltage_rf_bandwidth",
        "in_voltage0_gain_control_mode",
        "out_voltage0_hardwaregain",
        "in_voltage_quadrature_tracking_en",
        "in_out_voltage_filter_fir_en",
    }
