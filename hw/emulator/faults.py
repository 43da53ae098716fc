"""Which of the injected faults strike in a round, and whom."""

from dataclasses import dataclass

from dsp.noise import stream
from hw.emulator.settings import Fault
from hw.layout import Layout


@dataclass
class _Strike:
    fault: Fault
    target: int
    left: int


class Faults:
    def __init__(self, layout: Layout, round: int) -> None:
        self._strikes = []
        for index, fault in enumerate(layout.radio.fault):
            rng = stream(layout.seed, "fault", index, round)
            if round < 1 or fault.round not in (None, round) or rng.random() >= fault.probability:
                continue
            if fault.kind == "overflow":
                target, choices = fault.receiver, len(layout.receivers)
            else:
                target = layout.devices.index(fault.device) if fault.device else None
                choices = len(layout.devices)
            target = int(rng.integers(choices)) if target is None else target
            self._strikes.append(_Strike(fault, target, fault.count))

    def take(self, kind: str, targets: list[int]) -> Fault | None:
        """Use up one strike of this kind on any of these devices or receivers."""
        for strike in self._strikes:
            if strike.fault.kind == kind and strike.target in targets and strike.left:
                strike.left -= 1
                return strike.fault
        return None

    @property
    def silent(self) -> set[int]:
        return {strike.target for strike in self._strikes if strike.fault.kind == "silent"}

    @property
    def tones(self) -> list[Fault]:
        return [strike.fault for strike in self._strikes if strike.fault.kind == "tone"]
