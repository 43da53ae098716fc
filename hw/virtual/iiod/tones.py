"""The tone generators (DDS) that feed a virtual Pluto's DAC whenever no buffer does."""

import numpy as np

from dsp.arrays import Complex
from hw.virtual.iiod.tree import Attribute, Channel, number, switch


class Tones:
    """Two on each rail. The first of each is on at power-up."""

    def __init__(self, channels: int) -> None:
        places = range(4 * channels)
        self.enabled = switch(True)
        self.scales = [number(0.0 if place % 2 else 0.25, 0, 1) for place in places]
        self._frequencies = [number(100e3, 0, 30.72e6) for _ in places]
        self._phases = [number(0 if place & 2 else 90e3, 0, 360e3) for place in places]
        for setting in self._frequencies + self._phases:
            setting.form = "{:.0f}"

    @property
    def state(self) -> tuple[float, ...]:
        settings = self.scales + self._frequencies + self._phases
        return self.enabled.value, *(setting.value for setting in settings)

    def channels(self) -> list[Channel]:
        channels = []
        for place, scale in enumerate(self.scales):
            attributes: dict[str, Attribute] = {
                "raw": self.enabled,
                "scale": scale,
                "frequency": self._frequencies[place],
                "phase": self._phases[place],
            }
            name = f"TX{place // 4 + 1}_{'IQ'[place // 2 % 2]}_F{place % 2 + 1}"
            channels.append(Channel(f"altvoltage{place}", True, attributes, name))
        return channels

    def samples(self, first: int, count: int, rate_hz: float) -> Complex:
        rails = np.zeros((len(self.scales) // 4, count, 2), np.float32)
        for place, scale in enumerate(self.scales):
            if scale.value and self.enabled.value:
                cycles = self._frequencies[place].value / rate_hz * np.arange(first, first + count)
                wave = np.sin(2 * np.pi * (cycles % 1 + self._phases[place].value / 360e3))
                rails[place // 4, :, place // 2 % 2] += scale.value * wave
        return np.clip(rails, -1, 1).view(np.complex64)[..., 0]
