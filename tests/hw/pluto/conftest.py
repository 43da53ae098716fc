import time
from contextlib import ExitStack, closing
from functools import cached_property

import pytest

from hw.backend import open_backend
from hw.bench import open_transmitter
from hw.emulator.air import EmulatedAir
from hw.virtual.iiod.pace import ScriptPace
from hw.virtual.iiod.rack import Rack


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def soon():
    def wait(condition):
        until_s = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < until_s, "it never happened"
            time.sleep(0.01)

    return wait


@pytest.fixture(scope="session")
def silenced():
    """Whether a virtual Pluto has been through every step of falling silent."""

    def check(pluto):
        return (
            all(gain.value == -89.75 for gain in pluto.chip.tx_gains)
            and not any(scale.value for scale in pluto.tones.scales)
            and pluto.chip.tx_lo.powerdown.value == 1
            and not (pluto.dac and pluto.dac.is_open)
        )

    return check


class Rig:
    """One transmitter and one receiver, each opened when it is first used."""

    def __init__(self, stack, layout):
        self._stack, self.backend = stack, stack.enter_context(open_backend(layout))
        self.air, self.rack = self.backend.emulator, self.backend.rack
        self.tx_plan, self.rx_plan = *self.backend.transmitters, *self.backend.receivers
        self.tx_pluto, self.rx_pluto = self.rack.tx[0], self.rack.rx[0]

    @cached_property
    def tx(self):
        return self._stack.enter_context(closing(open_transmitter(self.tx_plan, None)))

    @cached_property
    def rx(self):
        return self._stack.enter_context(closing(self.backend.open_receiver(self.rx_plan)))

    @cached_property
    def origin_s(self):
        """When the transmitter's stream began."""
        assert self.rx and self.tx
        return self.air.now()

    def send(self, samples):
        """Queue a burst as soon as the radio allows, and return when it will begin."""
        origin_s, start = self.origin_s, self.tx.position() + round(self.tx.info.lead_s * 1e6)
        self.tx.send(start, samples)
        return origin_s + start / 1e6

    def capture(self, start_s, count):
        self.rx.arm(start_s, count)
        return self.rx.collect()


@pytest.fixture
def make_rig(adi, stack, make_layout):
    def make(tx=None, rx=None, **radio):
        tx = {"devices": ["a/0", "a/1"], **(tx or {})}
        rx = {"channels": [0, 1], **(rx or {})}
        layout = make_layout(
            (len(tx["devices"]),),
            array={"antennas": len(rx["channels"])},
            channel={"snr_db": 200, "fading": "static"},
            radio={"driver": "pluto", "virtual": True, "profile": "ideal", "tx": [tx], "rx": [rx]}
            | radio,
        )
        return Rig(stack, layout)

    return make


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def make_rack(stack, make_layout, monkeypatch):
    """A rack as `airsum emulate` serves it, but a stall of the host does not count as sleep."""
    monkeypatch.setattr(ScriptPace, "idle_s", 600)

    def make(devices=(1,), say=lambda _: None, array=None, **radio):
        radio = {"driver": "pluto", "virtual": True, "profile": "ideal", **radio}
        channel = {"snr_db": 60, "model": "rician", "k_factor_db": 30}  # no seed draws a deep fade
        layout = make_layout(devices, array=array, channel=channel, radio=radio)
        return stack.enter_context(closing(Rack(EmulatedAir(layout), for_scripts=True, say=say)))

    return make
