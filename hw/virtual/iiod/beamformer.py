"""Virtual ADAR1000s on the air's bank, and the rest of a CN0566 Phaser around them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from hw.layout import ADAR1000_CHANNELS
from hw.virtual.iiod.pace import Pace
from hw.virtual.iiod.server import Port
from hw.virtual.iiod.tree import (
    Attribute,
    Channel,
    Device,
    Setting,
    Tree,
    choice,
    fixed,
    integer,
    number,
    registers,
    switch,
    within,
)

_STEP_DEG = 360 / 128
_ATTENUATOR = 10 ** (-15 / 20)
_RX_ENABLES = 0x2E
_PHASER_PLACES = 2, 3, 0, 1
"""Where along its sub-array each of a chip's channels has its antenna."""
_RECEIVING = {"rx_en": 1, "rx_lna_enable": 1, "rx_vga_enable": 1, "rx_vm_enable": 1, "tr_spi": 0}
# Programs set these as a matter of course. They are stored, and the air does not depend on them.
_STORED = """beam_mem_enable bias_ctrl bias_current_rx bias_current_rx_lna bias_current_tx
    bias_current_tx_drv bias_enable bias_mem_enable common_mem_enable lna_bias_off lna_bias_on
    lna_bias_out_enable pol reset sequencer_enable sw_drv_en_pol sw_drv_en_tr sw_drv_tr_mode_sel
    sw_drv_tr_state tr_source tx_drv_enable tx_en tx_load_spi tx_vga_enable tx_vm_enable"""
_STORED_TX = "attenuation hardwaregain pa_bias_off pa_bias_on phase powerdown"
_STORED_RAMP = "frequency_deviation_range frequency_deviation_step frequency_deviation_time"
_STORED_DEBUG = """clk-div-mode clk1-div clk2-timer-div delay-clk-sel-pfd-x-clk1-enable
    delay-start-enable delay-start-word muxout-select phase ramp-delay-enable ramp-enable
    single-full-triangle-enable txdata-trigger-delay-enable txdata-trigger-enable"""
_PINS = "VCTRL_1 VCTRL_2 DIV_MR DIV_S0 DIV_S1 DIV_S2 RX_LOAD TR TX_SW BURST MUXOUT"


def _stored(names: str, prefix: str = "") -> dict[str, Attribute]:
    return {prefix + name: Setting[str]("0", str) for name in names.split()}


def _phase_deg(text: str) -> float:
    if float(text) == 360:
        raise ValueError(text)
    return within(text, 0, 360, _STEP_DEG) % 360


@dataclass
class Element:
    """A receive channel. ``code`` and ``amplitude`` are what was last latched."""

    phase: Setting[float] = field(default_factory=lambda: Setting(0.0, _phase_deg, "{:.6f}"))
    gain: Setting[float] = field(default_factory=lambda: number(0, 0, 127, 1))
    unattenuated: Setting[int] = field(default_factory=lambda: switch(True))
    powerdown: Setting[int] = field(default_factory=lambda: switch(True))
    code: int = 0
    amplitude: float = 0.0


class Chip:
    """It powers on disabled. Nothing that is written to its elements applies before a latch."""

    def __init__(self, label: str, change: Callable[[Callable[[], None]], None]) -> None:
        self.label, self._change = label, change
        self.elements = [Element() for _ in range(ADAR1000_CHANNELS)]
        self._switches = {name: switch(False) for name in _RECEIVING}
        self._registers: dict[int, int] = {}

    @property
    def receiving(self) -> bool:
        return all(self._switches[name].value == level for name, level in _RECEIVING.items())

    def _latch(self, text: str) -> int:
        for element in self.elements if int(text) else ():
            element.code = round(element.phase.value / _STEP_DEG)
            element.amplitude = element.gain.value / 127
            element.amplitude *= 1 if element.unattenuated.value else _ATTENUATOR
        return 0

    def _write_register(self, address: int, bits: int) -> None:
        if address != _RX_ENABLES:
            raise ValueError(address)
        self._registers[address] = bits & 0xFF
        for index, element in enumerate(self.elements):
            self._change(partial(element.powerdown.write, str(~bits >> 6 - index & 1)))

    def device(self) -> Device:
        channels = [Channel("temp0", False, {"raw": fixed("145")})]
        for index, element in enumerate(self.elements):
            receive: dict[str, Attribute] = {
                "phase": element.phase,
                "hardwaregain": element.gain,
                "attenuation": element.unattenuated,
                "powerdown": element.powerdown,
            }
            channels.append(Channel(f"voltage{index}", False, receive))
            channels.append(Channel(f"voltage{index}", True, _stored(_STORED_TX)))
        attributes = _stored(_STORED)
        attributes.update(self._switches, rx_load_spi=Setting(0, self._latch))
        access = registers(lambda address: self._registers.get(address, 0), self._write_register)
        return Device("adar1000", channels, attributes, {"direct_reg_access": access}, self.label)


class VirtualBeamformer:
    def __init__(self, pace: Pace, port: int) -> None:
        assert pace.air.bank
        self._pace, self._bank, self._layout = pace, pace.air.bank, pace.air.layout
        count = 2 if self._layout.phaser else self._layout.array.antennas // ADAR1000_CHANNELS
        self.chips = [Chip(f"BEAM{index}", self._change) for index in range(count)]
        self.frequency, self.powerdown = integer(3_000_000_000, 5e8, 13e9), switch(True)
        self.pins = {name: switch(False) for name in _PINS.split()}
        devices = [chip.device() for chip in self.chips]
        if self._layout.phaser:
            devices += self._phaser_devices()
            for adc in pace.adcs:
                adc.converter_hz = self._lo_error_hz
        self._apply()
        self.tree = Tree({}, [*devices, pace.device()], self._change)
        self.port = Port(self.tree, port)

    def _lo_error_hz(self) -> float | None:
        if self.powerdown.value or not self.pins["VCTRL_1"].value:
            return None
        return 4 * (self.frequency.value - round(self._layout.phaser_lo_hz / 4))

    def _change(self, write: Callable[[], None]) -> None:
        def write_and_apply() -> None:
            write()
            self._apply()

        phaser = self._layout.phaser and self._pace.adcs
        self._pace.change(write_and_apply, None, self._pace.adcs[0] if phaser else None)

    def _apply(self) -> None:
        bank = self._bank
        places = _PHASER_PLACES if self._layout.phaser else range(ADAR1000_CHANNELS)
        # With one task, a Phaser's second chip has no antennas on the air.
        for index, chip in enumerate(self.chips[: bank.codes.size // ADAR1000_CHANNELS]):
            for place, element in zip(places, chip.elements, strict=True):
                antenna = ADAR1000_CHANNELS * index + place
                on = chip.receiving and not element.powerdown.value
                bank.codes.flat[antenna] = element.code
                bank.amplitudes.flat[antenna] = element.amplitude * on

    def _phaser_devices(self) -> list[Device]:
        synthesizer: dict[str, Attribute] = _stored(_STORED_RAMP) | {
            "frequency": self.frequency,
            "powerdown": self.powerdown,
            "ramp_mode": choice("disabled"),
            "ramp_mode_available": fixed("disabled"),
        }
        pins = [
            Channel(f"voltage{index}", name != "MUXOUT", {"label": fixed(name), "raw": level})
            for index, (name, level) in enumerate(self.pins.items())
        ]
        reading: dict[str, Attribute] = {"raw": fixed("0"), "scale": fixed("1")}
        monitors = [Channel(f"voltage{index}", False, reading) for index in range(8)]
        monitors.append(Channel("temp0", False, reading | {"mean_raw": fixed("0")}))
        output = Channel("altvoltage0", True, synthesizer)
        return [
            Device("adf4159", [output], debug=_stored(_STORED_DEBUG, "adi,")),
            Device("one-bit-adc-dac", pins),
            Device("ad7291", monitors),
        ]
