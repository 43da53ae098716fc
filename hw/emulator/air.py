"""The emulated air: a virtual clock, a channel, and what every antenna has radiated.

Transmit chains put their signals on one grid of true time. Receive chains read that grid through
the channel. Time moves only when somebody waits, so nothing depends on how loaded the host is, and
every random draw is keyed by the seed and the time, so a run can resume from ``snapshot``.
"""

import math
from bisect import insort
from collections.abc import Callable
from threading import RLock

import msgspec
import numpy as np

from airsum_support.errors import InputError
from airsum_support.memory import keep_freed_memory
from dsp.arrays import Complex
from dsp.noise import stream
from hw.channel.model import Channel, ChannelModel
from hw.emulator.bank import EmulatedBank
from hw.emulator.cable import CABLE_GAIN, cable, cable_snr_db
from hw.emulator.chains import RxChains, TxChains
from hw.emulator.faults import Faults
from hw.emulator.field import Emission, Field
from hw.emulator.oscillator import Crystal
from hw.interfaces import Reference
from hw.layout import Layout

_MEMORY_S = 0.5
"""A capture must be read before the air is this far past its end."""
_SPARE_BAND = 0.03
"""Between the outermost subcarrier and the end of good interpolation, in cycles per sample."""


class _Snapshot(msgspec.Struct):
    time_s: float
    restarts: list[int]
    trims_ppm: list[float] = []


class EmulatedAir:
    """Also the emulated bench's ``Clock``.

    Attributes:
        cable: What joins the radios of a synthetic array. The devices then apply the room.
        centre: How far the middle of the emulated band is from the carrier, as a share of it.
        channel: From each source to each antenna. A source is a device, or a radio on a cable.
        snr_db: On a subcarrier, for one source at full power and unit channel gain.
        notes: What a user should know about how the channel's and the bank's files were read.
        waiters: Called with the time that the air is about to reach. A radio that is fed by a
            stream blocks there until it has been given its samples up to then.
    """

    def __init__(self, layout: Layout) -> None:
        keep_freed_memory()
        self.layout = layout
        self.rate_hz = layout.radio.sample_rate_hz
        self.room = ChannelModel(
            layout.channel, layout.array.antennas, len(layout.devices), self.rate_hz, layout.seed
        )
        self.cable = cable(layout) if layout.synthetic else None
        self.snr_db = layout.channel.snr_db
        self._source_of = list(range(len(layout.devices)))
        if self.cable:
            self.snr_db = cable_snr_db(layout) - 20 * math.log10(CABLE_GAIN)
            radio_of = {name: plan.index for plan in layout.transmitters for name in plan.devices}
            self._source_of = [radio_of[name] for name in layout.devices]
        self.waiters: list[Callable[[float], None]] = []
        self._time_s = 1.0
        self._lock, self._moving = RLock(), RLock()
        self._alarms: list[tuple[float, Callable[[], None]]] = []
        self._emissions: list[Emission] = []
        self._field: Field | None = None
        self.bank = EmulatedBank(layout, self) if layout.analog else None
        self.notes = [*self.room.notes, *(self.bank.notes if self.bank else ())]
        sending, receiving = _crystals(layout, self._recentre)
        self.tx = [TxChains(self, plan, sending[plan.index]) for plan in layout.transmitters]
        ports = np.cumsum([0] + [len(plan.channels) for plan in layout.receivers]).tolist()
        self.rx = [
            RxChains(self, plan, receiving[plan.index], ports[plan.index])
            for plan in layout.receivers
        ]
        self._recentre()
        self.round = 0
        self.channel: Channel = self.cable or self.room.draw(0)
        self.faults = Faults(layout, 0)

    def _recentre(self) -> None:
        """The emulated band is one sample rate wide, and interpolation fails at its edge.

        At a high carrier the receivers' crystals would put the signal there, so the band then
        follows their mean.
        """
        mean = sum(rx.oscillator.crystal.offset for rx in self.rx) / len(self.rx)
        far = abs(mean) * self.layout.frequency_hz > _SPARE_BAND * self.rate_hz
        self.centre = mean if far else 0.0

    def now(self) -> float:
        return self._time_s

    def sleep_until(self, time_s: float) -> None:
        with self._moving:
            while self._alarms and self._alarms[0][0] <= time_s:
                due_s, action = self._alarms.pop(0)
                self._move(due_s)
                action()
            self._move(time_s)

    def call_at(self, time_s: float, action: Callable[[], None]) -> None:
        """Time stops there until ``action`` has run, on the thread that is moving it."""
        with self._moving:
            insort(self._alarms, (time_s, action), key=lambda alarm: alarm[0])

    def _move(self, time_s: float) -> None:
        for waiter in self.waiters:
            waiter(time_s)
        with self._lock:
            self._time_s = max(self._time_s, float(time_s))

    def begin_round(self, round: int) -> None:
        self.sleep_until(self._time_s + self.layout.impairments.training_s)
        self.round = round
        self.channel, self.faults = self.cable or self.room.draw(round), Faults(self.layout, round)
        self.cancel(list(range(len(self.layout.devices))), 0)

    def place_reference(self, reference: Reference | None) -> None:
        if self.cable:
            return
        room = self.room.draw(self.round)
        self.channel = self.room.with_reference(room, reference) if reference else room

    def snapshot(self) -> bytes:
        trims_ppm = [radio.oscillator.crystal.trim_ppm for radio in (*self.tx, *self.rx)]
        restarts = [tx.restarts for tx in self.tx]
        return msgspec.json.encode(_Snapshot(self._time_s, restarts, trims_ppm))

    def restore(self, snapshot: bytes) -> None:
        state = msgspec.json.decode(snapshot, type=_Snapshot)
        self._time_s = state.time_s
        for tx, restarts in zip(self.tx, state.restarts, strict=True):
            tx.restarts = restarts
        for radio, trim_ppm in zip((*self.tx, *self.rx), state.trims_ppm, strict=False):
            radio.oscillator.crystal.trim_ppm = trim_ppm

    def radiate(self, device: int, first: int, samples: Complex) -> None:
        """Add a signal from this device's antenna, from sample ``first`` of true time."""
        source = self._source_of[device]
        if any(self._source_of[silent] == source for silent in self.faults.silent):
            return
        with self._lock:
            oldest = (self._time_s - _MEMORY_S) * self.rate_hz
            self._emissions = [e for e in self._emissions if e.stop > oldest]
            self._emissions.append(Emission(source, first, samples))
            self._field = None

    def cancel(self, devices: list[int], since: int | None = None) -> None:
        """Take back what these devices would radiate from a sample of true time on, or from now."""
        since = round(self._time_s * self.rate_hz) if since is None else since
        sources = {self._source_of[device] for device in devices}
        with self._lock:
            self._emissions = [
                Emission(source, first, samples[: since - first] if source in sources else samples)
                for source, first, samples in self._emissions
                if source not in sources or first < since
            ]
            self._field = None

    def field(self, first: int, stop: int) -> tuple[int, Complex]:
        """``radiating`` as a start and ``(sources, time)``, cut short where all is silent."""
        field = self.radiating(first, stop)
        return field.start, field.window(field.start, field.stop)

    def radiating(self, first: int, stop: int) -> Field:
        """All that is radiated in this span. Receivers that start a little apart share it."""
        with self._lock:
            if self._field is None or not (first in self._field.span and stop in self._field.span):
                slack = round(2 * self.layout.impairments.capture_jitter_s * self.rate_hz) + 64
                span, sources = range(first - slack, stop + slack), max(self._source_of) + 1
                self._field = Field(self._emissions, sources, span)
            return self._field


def _crystals(layout: Layout, on_trim: Callable[[], None]) -> tuple[list[Crystal], list[Crystal]]:
    """Those of the transmitters and of the receivers. A radio that is both has one."""
    spec, crystals = layout.impairments, {}
    for role, plans in (("tx", layout.transmitters), ("rx", layout.receivers)):
        if len(getattr(spec, role)) > len(plans):
            raise InputError(
                f"radio.impairments.{role}: {len(getattr(spec, role))} are given for "
                f"{len(plans)} radios."
            )
        crystals[role] = [
            Crystal(
                spec, spec.stated(role, index), stream(layout.seed, "crystal", role, index), on_trim
            )
            for index in range(len(plans))
        ]
    keys = {"crystal_ppm", "drift_ppm_per_s", "warm_up_ppm"}
    for tx, rx in layout.shared_radios.items():
        sending, receiving = (
            spec.stated(role, index).model_dump(include=keys, exclude_none=True)
            for role, index in (("tx", tx), ("rx", rx))
        )
        if sending and receiving and sending != receiving:
            raise InputError(
                f"radio.impairments: tx.{tx} and rx.{rx} are one radio, with one crystal. "
                "State it under one of them."
            )
        crystals["tx"][tx] = crystals["rx"][rx] = (
            crystals["tx"][tx] if sending else crystals["rx"][rx]
        )
    return crystals["tx"], crystals["rx"]
