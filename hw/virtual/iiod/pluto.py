"""One virtual Pluto: its transceiver and its two FPGA cores, as iiod would list them."""

import errno
import hashlib
from collections.abc import Callable
from functools import partial

from hw.emulator.chains import RxChains, TxChains
from hw.virtual.iiod.adc import Adc
from hw.virtual.iiod.dac import Dac
from hw.virtual.iiod.pace import Pace
from hw.virtual.iiod.server import Port
from hw.virtual.iiod.tones import Tones
from hw.virtual.iiod.transceiver import LEAST_TX_GAIN_DB, Transceiver
from hw.virtual.iiod.tree import (
    Attribute,
    Channel,
    Device,
    Live,
    Tree,
    refusal,
    registers,
    switch,
)

_STATUS_REGISTER = 0x80000088
_UNDERFLOW, _OVERFLOW = 1 << 0, 1 << 2


class VirtualPluto:
    """A half that has no chains is not cabled to the air, and gives no buffer.

    Args:
        say: Told why a buffer is refused, since the client gets only an error number.
    """

    def __init__(
        self,
        pace: Pace,
        tx: TxChains | None,
        rx: RxChains | None,
        port: int,
        say: Callable[[str], None],
    ) -> None:
        self._pace, self._say = pace, say
        self.plans = [chains.plan for chains in (tx, rx) if chains]
        two = any(max(plan.channels) > 0 for plan in self.plans)
        self.chip = chip = Transceiver(2 if two else 1)
        self.tones, self.gate = Tones(chip.channels), switch(False)
        self.decimating = {"tx": False, "rx": False}
        self.dac = self.adc = None
        if tx:
            opening = partial(self._opening, "tx")
            self.dac = Dac(tx, chip, self.tones, pace.band, opening, pace.patience_s)
            pace.dacs.append(self.dac)
        if rx:
            self.adc = Adc(rx, chip, pace.band, partial(self._opening, "rx"), pace.wait_until)
            pace.adcs.append(self.adc)
        # Two addresses that would lead to one real radio give one serial here too.
        identity = self.plans[0].address or self.plans[0].name
        facts = {
            "hw_model": f"virtual PlutoSDR Rev.C ({'AD9361' if two else 'AD9363A'})",
            "hw_serial": "virtual-" + hashlib.sha256(identity.encode()).hexdigest()[:12],
            "fw_version": "v0.39",
        }
        gate = Device("iio-axi-tdd-0", (), {"enable": self.gate})
        air = pace.device()
        air.attributes["radiating"] = Live(lambda: str(int(self.radiating)))
        devices = [chip.device(), self._core("tx"), self._core("rx"), gate, air]
        self.tree = Tree(facts, devices, partial(pace.change, dac=self.dac, adc=self.adc))
        self.port = Port(self.tree, port)

    @property
    def radiating(self) -> bool:
        """Anything at all, on any frequency: samples, tones or the leak of its LO."""
        loudest_db = max(gain.value for gain in self.chip.tx_gains)
        return loudest_db > LEAST_TX_GAIN_DB and not self.chip.tx_lo.powerdown.value

    def _opening(self, role: str) -> None:
        address, rate_hz, air = self.port.address, self.chip.rate.value, self._pace.air
        unknown = {
            "loopback": self.chip.loopback.value,
            "the TDD engine": self.gate.value,
            "the FPGA's rate change by eight": self.decimating[role],
        }
        for feature in filter(unknown.get, unknown):
            self._say(f"{address}: no buffer, because {feature} is on, which is not emulated")
            raise refusal(errno.ENOSYS)
        if rate_hz != air.rate_hz:
            self._say(
                f"{address}: it runs at {rate_hz:g} S/s and the air at {air.rate_hz:g}, so samples "
                f"pass one for one. To match them, --set radio.sample_rate_hz={rate_hz}"
            )
        if role == "rx" and self.adc:
            self._pace.listen(self.adc)

    def _core(self, role: str) -> Device:
        rate = self.chip.rate

        def set_rate(text: str) -> None:
            self.decimating[role] = bool([rate.value, rate.value // 8].index(int(text)))

        attributes: dict[str, Attribute] = {
            "sampling_frequency": Live(
                lambda: str(rate.value // (8 if self.decimating[role] else 1)), set_rate
            ),
            "sampling_frequency_available": Live(lambda: f"{rate.value} {rate.value // 8}"),
        }
        output = role == "tx"
        rails = [
            Channel(f"voltage{rail}", output, attributes, "", f"le:S{16 if output else 12}/16>>0")
            for rail in range(2 * self.chip.channels)
        ]
        status = registers(partial(self._read_status, role), partial(self._clear_status, role))
        return Device(
            "cf-ad9361-dds-core-lpc" if output else "cf-ad9361-lpc",
            rails + self.tones.channels() if output else rails,
            debug={"direct_reg_access": status},
            stream=self.dac if output else self.adc,
        )

    def _read_status(self, role: str, address: int) -> int:
        if address != _STATUS_REGISTER:
            raise refusal(errno.ENOSYS)
        if role == "tx":
            return _UNDERFLOW if self.dac and self.dac.underflow else 0
        return _OVERFLOW if self.adc and self.adc.overflow else 0

    def _clear_status(self, role: str, address: int, bits: int) -> None:
        if bits & self._read_status(role, address):
            if role == "tx" and self.dac:
                self.dac.underflow = False
            elif self.adc:
                self.adc.clear_overflow()
