"""``uhd.types``, with the traps of the 4.3 bindings."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, Generic, NoReturn, TypeVar

Value = TypeVar("Value")


class RXMetadataErrorCode(Enum):
    none = 0
    timeout = 1
    late = 2
    broken_chain = 4
    overflow = 8
    alignment = 12
    bad_packet = 15


class TXMetadataEventCode(Enum):
    burst_ack = 1
    underflow = 2
    seq_error = 4
    time_error = 8
    underflow_in_packet = 16
    seq_error_in_packet = 32
    user_payload = 64


class StreamMode(Enum):
    start_cont = 97
    stop_cont = 111
    num_done = 100
    num_more = 109


class TimeSpec:
    """Two of the same time compare unequal."""

    __slots__ = ("_seconds",)

    def __init__(self, seconds: float, /) -> None:
        self._seconds = float(seconds)

    @staticmethod
    def from_ticks(ticks: int, rate: float, /) -> TimeSpec:
        if isinstance(ticks, float):
            raise TypeError("from_ticks(): incompatible function arguments")
        return TimeSpec(ticks / rate)

    def to_ticks(self, rate: float, /) -> int:
        return round(self._seconds * rate)

    def get_real_secs(self) -> float:
        return self._seconds


class MetaRange:
    __slots__ = ("_start", "_step", "_stop")

    def __init__(self, start: float, stop: float, step: float, /) -> None:
        self._start, self._stop, self._step = start, stop, step

    def start(self) -> float:
        return self._start

    def stop(self) -> float:
        return self._stop

    def clip(self, value: float, clip_step: bool = False) -> float:
        if clip_step and self._step:
            value = self._start + round((value - self._start) / self._step) * self._step
        return min(max(value, self._start), self._stop)


class SensorValue:
    """``bool()`` of it is always true."""

    __slots__ = ("_state",)

    def __init__(self, name: str, state: bool, if_true: str, if_false: str, /) -> None:
        self._state = state

    def to_bool(self) -> bool:
        return self._state


@dataclass(slots=True)
class TuneRequest:
    target_freq: float = 0.0


class DeviceAddr:
    __slots__ = ("_pairs",)

    def __init__(self, text: str, /) -> None:
        pairs = (part.partition("=") for part in text.split(",") if part.strip())
        self._pairs = {key.strip(): value.strip() for key, _, value in pairs}

    def to_dict(self) -> dict[str, str]:
        return dict(self._pairs)


class StreamArgs:
    """``channels`` hands out a copy, so appending to it does nothing."""

    __slots__ = ("_channels", "args", "cpu_format", "otw_format")

    def __init__(self, cpu_format: str, otw_format: str, /) -> None:
        self.cpu_format, self.otw_format, self.args = cpu_format, otw_format, DeviceAddr("")
        self._channels: list[int] = []

    @property
    def channels(self) -> list[int]:
        return list(self._channels)

    @channels.setter
    def channels(self, channels: list[int]) -> None:
        self._channels = list(channels)


class StreamCMD:
    __slots__ = ("_mode", "num_samps", "stream_now", "time_spec")

    def __init__(self, mode: StreamMode, /) -> None:
        self._mode, self.num_samps, self.stream_now, self.time_spec = mode, 0, True, TimeSpec(0.0)


class TXMetadata:
    """Assigning ``time_spec`` does not set ``has_time_spec``."""

    __slots__ = ("end_of_burst", "has_time_spec", "start_of_burst", "time_spec")

    def __init__(self) -> None:
        self.start_of_burst = self.end_of_burst = self.has_time_spec = False
        self.time_spec = TimeSpec(0.0)


class _ReadOnly(Generic[Value]):
    """A field that only a streamer sets, in the metadata's ``_fields``."""

    def __init__(self, default: Value) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, metadata: _Reported | None, owner: type) -> Value:
        value: Value = (metadata._fields if metadata else {}).get(self._name, self._default)
        return value

    def __set__(self, metadata: _Reported, value: Value) -> NoReturn:
        raise AttributeError(f"property {self._name!r} has no setter")


class _Reported:
    __slots__ = ("_fields",)

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}


class RXMetadata(_Reported):
    __slots__ = ()
    error_code = _ReadOnly(RXMetadataErrorCode.none)


class TXAsyncMetadata(_Reported):
    __slots__ = ()
    channel = _ReadOnly(0)
    event_code = _ReadOnly(TXMetadataEventCode.burst_ack)
