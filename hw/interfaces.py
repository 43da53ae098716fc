"""What the link needs from hardware. Every backend, real or emulated, is one of these.

Samples are complex64 ``(channels, time)``, with full scale at ±1 on each rail. Any method may raise
``RadioError``, with a message that names the radio and the fix.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import Timer
from typing import Literal, Protocol, TypeAlias, runtime_checkable

import msgspec

from dsp.arrays import Complex, Int


class Clock(Protocol):
    """The time that captures are planned in: the host's on a bench, the air's when emulated."""

    def now(self) -> float: ...

    def sleep_until(self, time_s: float) -> None: ...


class AlarmClock(Clock, Protocol):
    """What a receiver without timed commands needs, to start its capture from the host."""

    def call_at(self, time_s: float, action: Callable[[], None]) -> None:
        """Have some thread run ``action`` at that time, and return without waiting."""
        ...


class HostClock:
    def now(self) -> float:
        return time.monotonic()

    def sleep_until(self, time_s: float) -> None:
        time.sleep(max(0.0, time_s - time.monotonic()))

    def call_at(self, time_s: float, action: Callable[[], None]) -> None:
        timer = Timer(time_s - time.monotonic(), action)
        timer.daemon = True
        timer.start()


@dataclass(frozen=True)
class Reference:
    """A device that reaches every antenna with a known phase and the same strength.

    Attributes:
        angle_deg: From the broadside of a line array, towards its last antenna. ``None`` is a cable
            and a splitter in place of the antennas.
    """

    device: int = 0
    angle_deg: float | None = None
    spacing_wavelengths: float = 0.5


class RadioInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What an open radio says about itself. The link plans its synchronization from this alone.

    A receiver may revise ``uncertainty_s`` and ``lead_s`` as it learns, so read them each time.

    Attributes:
        name: How messages name it, such as ``tx 0 (ip:192.168.2.1)``.
        hardware: The model, as the run folder records it. It says so if the radio is not real.
        gain_db: The gain when it was opened, as read back.
        uncertainty_s: Most that a transmitter's ``position`` or the start of a receiver's capture
            is off by, either way. Zero means exact to a fraction of a sample.
        clock_ppm: Tolerance of its crystal. Zero means locked to the bench's one reference.
        lead_s: How long ahead ``send`` or ``arm`` must be called.
        duplex: It is the transmitting half of a radio that is also one of the receivers.
        trimmable: It is also ``Trimmable``.
        sustained_hz: Samples per second and channel that the way to the radio carried, if the
            driver measured that.
        details: Facts for people to read, such as firmware, ranges and clock lock.
    """

    name: str
    hardware: str
    serial: str
    channels: int
    gain_db: float
    uncertainty_s: float
    clock_ppm: float
    lead_s: float = 0.0
    duplex: bool = False
    trimmable: bool = False
    sustained_hz: float | None = None
    details: dict[str, str] = {}


Outcome: TypeAlias = Literal["sent", "late", "underflow"]
"""Of a burst. After ``underflow`` the transmitter's sample count may have a new origin."""


class Transmitter(Protocol):
    """Silent, except from ``send`` to ``confirm``. Its carrier keeps its phase while silent."""

    @property
    def info(self) -> RadioInfo: ...

    def position(self) -> int:
        """The count of the sample that leaves the antenna now. The origin is the radio's own."""
        ...

    def send(self, start: int, samples: Complex) -> None:
        """Queue one burst to begin at sample count ``start``, and return without waiting.

        A burst whose time has passed is not sent, and ``confirm`` says so.
        """
        ...

    def confirm(self) -> Outcome:
        """Wait for the end of the burst, and fall silent."""
        ...

    def mute(self) -> None:
        """Drop any queued burst and fall silent. It is safe at any time."""
        ...

    def close(self) -> None: ...


def send_if_near(transmitter: Transmitter, start: int, samples: Complex, most_ahead: int) -> bool:
    """Send a burst unless it lies more than so many samples ahead, and return whether it went."""
    if near := start - transmitter.position() <= most_ahead:
        transmitter.send(start, samples)
    return near


@runtime_checkable
class Relayed(Protocol):
    """A transmitter that another process holds can spare its caller a copy and a round trip."""

    def buffer(self, shape: tuple[int, int]) -> Complex:
        """Return an array to fill, which is the caller's until it is sent."""
        ...

    def send_if_near(self, start: int, samples: Complex, most_ahead: int) -> bool:
        """Do what the function of this name does, in the other process."""
        ...


@dataclass(frozen=True)
class Capture:
    """Samples that the caller may overwrite. With ``overflow``, some are missing among them.

    Attributes:
        clipped: The share that the converter clipped, if a correction has since hidden that.
    """

    samples: Complex
    overflow: bool = False
    clipped: float | None = None


class Receiver(Protocol):
    """Channels that share a clock. The bench arms every receiver before it collects from any."""

    @property
    def info(self) -> RadioInfo: ...

    def arm(self, start_s: float, count: int) -> None:
        """Plan a capture from ``start_s`` on the bench's clock, and return without waiting."""
        ...

    def collect(self) -> Capture:
        """Wait for the planned capture. It may be called from any thread."""
        ...

    def set_gain_db(self, gain_db: float) -> float:
        """Set every channel as near to this gain as the radio allows, and return what it took."""
        ...

    def close(self) -> None: ...


class Trimmable(Protocol):
    """A transmitter or a receiver that can correct for its own crystal."""

    def trim_clock(self, ppm: float) -> None:
        """Lower its LO and its sample rate by this much from how it was opened.

        Its sample count may get a new origin, and its LO a new phase.
        """
        ...


@dataclass(frozen=True)
class BankInfo:
    """A bank of ``(chains, elements)`` phase shifters.

    Attributes:
        states: What each element is believed to multiply its antenna by at each of its codes,
            ``(chains, elements, codes)``.
        settle_s: Time from a step of ``sweep`` until the new beam holds.
        fast: It can ``sweep``. Otherwise each beam takes a capture of its own.
    """

    name: str
    hardware: str
    states: Complex
    settle_s: float = 0.0
    fast: bool = False


class Bank(Protocol):
    @property
    def info(self) -> BankInfo: ...

    def set(self, codes: Int) -> None:
        """Apply ``(chains, elements)`` codes, and return when they have settled."""
        ...

    def close(self) -> None: ...


class FastBank(Bank, Protocol):
    def sweep(self, codes: Int, starts: Int) -> None:
        """During the next capture, step to ``codes[i]`` at its sample ``starts[i]``."""
        ...
