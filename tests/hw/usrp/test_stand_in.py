"""The stand-in is only worth having if it punishes what a real USRP punishes."""

import numpy as np
import pytest

from hw.virtual.uhd import Misuse, types


def stream(uhd, role, address, timed=True):
    usrp = uhd.usrp.MultiUSRP(f"type=b200,serial={address}")
    usrp.set_master_clock_rate(16e6)
    usrp.set_clock_source("external")
    assert [usrp.get_mboard_sensor("ref_locked").to_bool() for _ in range(2)] == [False, True]
    getattr(usrp, f"set_{role}_rate")(1e6)
    getattr(usrp, f"set_{role}_freq")(types.TuneRequest(915e6))
    usrp.set_time_now(types.TimeSpec(0.0))
    args = uhd.usrp.StreamArgs("fc32", "sc16")
    args.channels = [0, 1]
    streamer = getattr(usrp, f"get_{role}_stream")(args)
    if timed:
        usrp.set_time_now(types.TimeSpec(0.0))
    return usrp, streamer


def command(start_s):
    cmd = types.StreamCMD(types.StreamMode.num_done)
    cmd.num_samps, cmd.stream_now, cmd.time_spec = 300, False, types.TimeSpec(start_s)
    return cmd


@pytest.mark.parametrize("arguments", ["", "serial=R"])
def test_arguments_that_broadcast_are_caught(rig, arguments):
    with pytest.raises(Misuse, match="broadcast"):
        rig.rx_uhd.usrp.MultiUSRP(arguments)


def test_another_serial_is_not_found(rig):
    with pytest.raises(RuntimeError, match="No devices found"):
        rig.rx_uhd.usrp.MultiUSRP("type=b200,serial=Q")


def test_the_time_is_set_last(rig):
    _usrp, streamer = stream(rig.rx_uhd, "rx", "R", timed=False)
    with pytest.raises(Misuse, match="time was not set"):
        streamer.issue_stream_cmd(command(0.1))


def test_receive_traps(rig):
    _usrp, streamer = stream(rig.rx_uhd, "rx", "R")
    metadata, buffer = types.RXMetadata(), np.full((2, 300), 7, np.complex64)
    with pytest.raises(RuntimeError, match="stream now on multiple channels"):
        streamer.issue_stream_cmd(types.StreamCMD(types.StreamMode.num_done))
    streamer.issue_stream_cmd(command(0.1))
    assert (streamer.recv(buffer, metadata, 0), metadata.error_code.name) == (0, "timeout")
    rig.air.sleep_until(rig.air.now() + 0.2)
    assert streamer.recv(buffer[:, :100], metadata) == 100 and (buffer == 7).all()
    wide = np.full((2, 100), 7, np.complex128)
    assert streamer.recv(wide, metadata) == 100 and (wide[:, 50:] == 7).all()
    with pytest.raises(Misuse, match="left of the last"):
        streamer.issue_stream_cmd(command(0.3))
    assert streamer.recv(buffer, metadata) == 100
    streamer.issue_stream_cmd(command(0.1))
    assert (streamer.recv(buffer, metadata), metadata.error_code.name) == (0, "late")


def test_transmit_traps(rig):
    _usrp, streamer = stream(rig.tx_uhd, "tx", "T")
    metadata, samples = types.TXMetadata(), np.zeros((2, 30_000), np.complex64)
    metadata.start_of_burst, metadata.time_spec = True, types.TimeSpec(-0.1)
    with pytest.raises(Misuse, match="has_time_spec"):
        streamer.send(samples, metadata)
    metadata.has_time_spec = metadata.end_of_burst = True
    with pytest.raises(Misuse, match="full scale"):
        streamer.send(samples + 2, metadata)
    sent = streamer.send(samples, metadata)
    assert 0 < sent < 30_000
    with pytest.raises(Misuse, match="first send"):
        streamer.send(samples[:, sent:], metadata)
    metadata.has_time_spec = metadata.start_of_burst = False
    streamer.send(samples[:, sent:], metadata)
    with pytest.raises(Misuse, match="next_burst"):
        streamer.recv_async_msg(types.TXAsyncMetadata())
