"""Long bursts take other ways than short ones, to the air and through it, with the same result."""

import os
from contextlib import closing

import numpy as np
import pytest

from airsum_support.shared_memory import WORTH_A_BLOCK_BYTES
from airsum_support.wire import Endpoint
from hw.drivers.remote import RemoteTransmitter, TransmitterServer
from hw.emulator.chains import RX_LEVEL
from hw.emulator.radios import EmulatedTransmitter
from hw.link.senders import Sender

LONG = (
    np.random.default_rng(0)
    .normal(size=WORTH_A_BLOCK_BYTES // 4)
    .astype(np.float32)
    .view("F")[None]
)


@pytest.mark.parametrize("linux", [True, False])
def test_bursts_that_wait_together_reach_the_receiver_unchanged(make_air, monkeypatch, linux):
    if not linux:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    air, count = make_air(), LONG.size
    radio = EmulatedTransmitter(air.tx[0])
    with (
        closing(TransmitterServer({0: lambda: radio}, Endpoint.private())) as server,
        closing(RemoteTransmitter(air.tx[0].plan, server.endpoint)) as remote,
    ):
        for offset, scale in ((0, 1), (count - 9, 2j), (2 * count + 9, 3)):
            lent = remote.buffer(LONG.shape)
            samples = np.multiply(LONG, scale, out=lent if scale != 3 else None)
            remote.send(air.index() + 1 + offset, samples)
        heard = air.rx[0].sample(air.now(), 3 * count + 10)[0, 1:]
    wanted = np.concatenate([LONG[0], np.zeros(count + 9), 3 * LONG[0]])
    wanted[count - 9 :][:count] += 2j * LONG[0]
    np.testing.assert_allclose(heard, RX_LEVEL * air.channel.taps(0).item() * wanted, atol=1e-5)


@pytest.mark.parametrize("relayed", [True, False])
def test_a_burst_timed_for_a_stream_that_has_restarted_is_late_and_silent(make_air, relayed):
    air = make_air()
    radio, plan = EmulatedTransmitter(air.tx[0]), air.tx[0].plan
    with (
        closing(TransmitterServer({0: lambda: radio}, Endpoint.private())) as server,
        closing(RemoteTransmitter(plan, server.endpoint)) as remote,
    ):
        sender = Sender(remote if relayed else radio, plan, air.layout)
        for ahead_s, outcome in (21, "late"), (19, "sent"):
            sender.queue(air.index() + round(ahead_s * air.rate_hz), LONG[:, :100])
            assert air.field(0, 10**8)[1].any() == (outcome == "sent")
            assert sender.confirm() == outcome
