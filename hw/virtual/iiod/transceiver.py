"""The settings of a virtual Pluto's AD9361, as it powers on, and where they put its carriers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dsp.arrays import Complex
from hw.layout import RadioPlan
from hw.virtual.iiod.tree import (
    Attribute,
    Channel,
    Device,
    Live,
    Setting,
    choice,
    fixed,
    integer,
    span,
    switch,
    within,
)

LEAST_TX_GAIN_DB = -89.75
_CRYSTAL_HZ = 40_000_000
_BAND_HZ = 325e6, 1, 3800e6
_LEAST_RATE_HZ, _LEAST_UNFILTERED_RATE_HZ, _MOST_RATE_HZ = 520_833, 2_083_333, 61_440_000
_GAIN_MODES = "slow_attack", "fast_attack", "hybrid", "manual"


@dataclass
class Band:
    """What the air carries: one sample rate wide, and this far from the bench's carrier."""

    shift_hz: float = 0.0


class Synthesizer:
    def __init__(self, frequency_hz: int, trim: Setting[int]) -> None:
        self.frequency, self._trim = integer(frequency_hz, _BAND_HZ[0], _BAND_HZ[2]), trim
        self.powerdown = switch(False)

    @property
    def tunings(self) -> int:
        """Each leaves it at a new phase."""
        return self.frequency.writes + self.powerdown.writes + self._trim.writes

    def offset_hz(self, plan: RadioPlan) -> float:
        """From the bench's carrier, as seen in the air beyond any converter."""
        offset_hz = self.frequency.value * _CRYSTAL_HZ / self._trim.value - round(plan.frequency_hz)
        return -offset_hz if plan.inverted else offset_hz

    def channel(self, index: int, name: str) -> Channel:
        attributes: dict[str, Attribute] = {
            "frequency": self.frequency,
            "frequency_available": fixed(span(*_BAND_HZ)),
            "powerdown": self.powerdown,
        }
        return Channel(f"altvoltage{index}", True, attributes, name)


def shifted(samples: Complex, first: int, cycles_per_sample: float) -> Complex:
    """``samples``, which begin at the count ``first``, moved up in frequency."""
    if not cycles_per_sample:
        return samples
    cycles = cycles_per_sample * np.arange(first, first + samples.shape[1]) % 1
    return np.asarray(samples * np.exp(2j * np.pi * cycles), np.complex64)


class Transceiver:
    def __init__(self, channels: int) -> None:
        self.channels = channels
        self.trim = integer(_CRYSTAL_HZ, _CRYSTAL_HZ - 8000, _CRYSTAL_HZ + 8000)
        self.rx_lo = Synthesizer(2_400_000_000, self.trim)
        self.tx_lo = Synthesizer(2_450_000_000, self.trim)
        self.rate = Setting(30_720_000, self._parse_rate)
        self.filtering = switch(False)
        self.loopback = integer(0, 0, 2)
        self.gain_modes = [choice(*_GAIN_MODES) for _ in range(channels)]
        self.rx_gains = [Setting(71.0, self._rx_gain(c), "{:.6f} dB") for c in range(channels)]
        self.tx_gains = [
            Setting(-10.0, lambda text: within(text, LEAST_TX_GAIN_DB, 0, 0.25), "{:.6f} dB")
            for _ in range(channels)
        ]
        self.tracking = {
            f"{loop}_tracking_en": switch(True)
            for loop in ("quadrature", "rf_dc_offset", "bb_dc_offset")
        }

    @property
    def _rates_hz(self) -> tuple[float, float]:
        least_hz = _LEAST_RATE_HZ if self.filtering.value else _LEAST_UNFILTERED_RATE_HZ
        return least_hz, _MOST_RATE_HZ / self.channels

    def _parse_rate(self, text: str) -> int:
        return int(within(text, *self._rates_hz))

    @property
    def rx_gain_range_db(self) -> tuple[float, float]:
        return (-1, 73) if self.rx_lo.frequency.value <= 1.3e9 else (-3, 71)

    def _rx_gain(self, channel: int) -> Callable[[str], float]:
        def parse(text: str) -> float:
            if self.gain_modes[channel].value != "manual":
                return self.rx_gains[channel].value
            return float(within(text, *self.rx_gain_range_db, 1))

        return parse

    def _path_rates(self) -> str:
        factors = {"BBPLL": 512, "DAC": 32, "T2": 16, "T1": 8, "TF": 4, "TXSAMP": 1}
        return " ".join(f"{stage}:{self.rate.value * times}" for stage, times in factors.items())

    def device(self) -> Device:
        def shared(widest_hz: float, *ports: str) -> dict[str, Attribute]:
            return {
                "sampling_frequency": self.rate,
                "sampling_frequency_available": Live(
                    lambda: span(self._rates_hz[0], 1, self._rates_hz[1])
                ),
                "rf_bandwidth": integer(18_000_000, 200e3, widest_hz),
                "rf_bandwidth_available": fixed(span(200e3, 1, widest_hz)),
                "rf_port_select": choice(*ports),
            }

        rx, tx = shared(56e6, "A_BALANCED"), shared(40e6, "A")
        rx.update(self.tracking)
        rx["gain_control_mode_available"] = fixed(" ".join(_GAIN_MODES))
        rx["hardwaregain_available"] = Live(
            lambda: span(self.rx_gain_range_db[0], 1, self.rx_gain_range_db[1])
        )
        tx["hardwaregain_available"] = fixed(span(LEAST_TX_GAIN_DB, 0.25, 0))
        channels = [
            self.rx_lo.channel(0, "RX_LO"),
            self.tx_lo.channel(1, "TX_LO"),
            Channel("out", False, {"voltage_filter_fir_en": self.filtering}),
        ]
        for index, mode in enumerate(self.gain_modes):
            own: dict[str, Attribute] = rx | {
                "gain_control_mode": mode,
                "hardwaregain": self.rx_gains[index],
            }
            channels.append(Channel(f"voltage{index}", False, own))
            own = tx | {"hardwaregain": self.tx_gains[index]}
            channels.append(Channel(f"voltage{index}", True, own))
        attributes: dict[str, Attribute] = {
            "filter_fir_config": Setting("FIR Rx: 0,0 Tx: 0,0", _describe_filter),
            "tx_path_rates": Live(self._path_rates),
            "xo_correction": self.trim,
        }
        return Device("ad9361-phy", channels, attributes, {"loopback": self.loopback})


def _describe_filter(text: str) -> str:
    """The filter only makes low rates possible. Its response is not emulated."""
    taps = sum("," in line and not line.startswith("#") for line in text.splitlines())
    if not 0 < taps <= 128:
        raise ValueError(text)
    return f"FIR Rx: {taps},4 Tx: {taps},4"
