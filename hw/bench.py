"""Open a bench's radios through their drivers, and its bank."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from airsum_support.errors import AirsumError, RadioError
from airsum_support.sealing import sealed
from airsum_support.wire import Endpoint
from dsp.rehearsal import rehearse_receiving
from dsp.threads import in_parallel
from hw.backend import World, open_backend
from hw.channel.settings import ChannelSettings
from hw.drivers import driver_named
from hw.drivers.converter import InvertedTransmitter
from hw.drivers.driver import RadioBusy
from hw.drivers.remote import RemoteTransmitter
from hw.emulator.air import EmulatedAir
from hw.emulator.settings import Impairments
from hw.interfaces import (
    Bank,
    Capture,
    Clock,
    FastBank,
    RadioInfo,
    Receiver,
    Transmitter,
    Trimmable,
)
from hw.layout import Layout, RadioPlan

if TYPE_CHECKING:
    from hw.virtual.iiod.rack import Rack


@dataclass(frozen=True)
class Bench:
    """The server's side, open, and the plans from which the transmitters can be opened.

    ``air``, ``notes``, ``emulator`` and ``rack`` are those of its ``Backend``.
    """

    layout: Layout
    clock: Clock
    world: World
    receivers: Sequence[Receiver]
    bank: Bank | None
    transmitters: Sequence[RadioPlan]
    air: Endpoint | None = None
    notes: Sequence[str] = ()
    emulator: EmulatedAir | None = None
    rack: "Rack | None" = None

    def sealed(self) -> "Bench":
        """Return this bench as the link may know it: nothing in it leads to an emulator's truth."""
        radio = self.layout.radio.model_copy(update={"impairments": Impairments(), "fault": []})
        # A synthetic array's coefficients, too, are the devices' secret.
        channel = ChannelSettings(snr_db=self.layout.channel.snr_db)
        return Bench(
            replace(self.layout, channel=channel, radio=radio),
            sealed(self.clock, Clock),
            sealed(self.world, World),
            [sealed(receiver, Receiver, Trimmable) for receiver in self.receivers],
            sealed(self.bank, FastBank) if self.bank else None,
            self.transmitters,
        )

    def rehearse(self) -> None:
        """Load the sample loops that a capture will need. No radio is used, and no time passes."""
        if self.emulator:
            self.emulator.rx[0].sample(self.clock.now(), 1)
        rehearse_receiving()

    def capture(self, start_s: float, count: int) -> list[Capture]:
        """The same stretch of time from every receiver, as nearly as they manage."""
        for receiver in self.receivers:
            receiver.arm(start_s, count)
        return in_parallel(lambda receiver: receiver.collect(), self.receivers)


@dataclass(frozen=True)
class Radios:
    """A bench with its transmitters open in the same process.

    Attributes:
        failures: By the name of each radio that did not open, or ``bank``, the reason. Such a radio
            is missing from ``transmitters`` or from the bench's ``receivers``.
    """

    bench: Bench
    transmitters: list[Transmitter]
    failures: Mapping[str, AirsumError]


@contextmanager
def open_bench(layout: Layout, air_at: Endpoint | None = None) -> Iterator[Bench]:
    """Open a backend, its receivers and its bank. ``air_at`` is as for ``open_backend``."""
    with _open(layout, air_at, transmitters=False, keep_going=False) as radios:
        yield radios.bench


@contextmanager
def open_radios(layout: Layout, keep_going: bool = False) -> Iterator[Radios]:
    """Open a bench and all of its transmitters here. The transmitters are the first to close.

    Args:
        keep_going: Note a radio that fails in ``failures``, and go on to the next.
    """
    with _open(layout, None, transmitters=True, keep_going=keep_going) as radios:
        yield radios


@contextmanager
def _open(
    layout: Layout, air_at: Endpoint | None, transmitters: bool, keep_going: bool
) -> Iterator[Radios]:
    failures: dict[str, AirsumError] = {}

    @contextmanager
    def opening(name: str) -> Iterator[None]:
        try:
            yield
        except AirsumError as error:
            if not keep_going:
                raise
            failures[name] = error

    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))  # the work is already spread over threads
        backend = stack.enter_context(open_backend(layout, air_at))
        receivers, senders, bank = list[Receiver](), list[Transmitter](), None
        for plan in backend.receivers:
            with opening(plan.name):
                receiver = stack.enter_context(closing(backend.open_receiver(plan)))
                check_serials([radio.info for radio in (*receivers, receiver)])
                receivers.append(receiver)
        with opening("bank"):
            # A bank has no lock of its own. It belongs to whoever holds the receivers behind it.
            if layout.analog and any(isinstance(e, RadioBusy) for e in failures.values()):
                raise RadioBusy("bank: its receivers are in use, so it has been left as it is.")
            if bank := backend.open_bank():
                stack.callback(bank.close)
        for plan in backend.transmitters if transmitters else ():
            with opening(plan.name):
                sender = stack.enter_context(closing(open_transmitter(plan, backend.air)))
                others: list[Receiver | Transmitter] = [*receivers, *senders]
                check_serials([radio.info for radio in others] + [sender.info])
                senders.append(sender)
        bench = Bench(
            layout,
            backend.clock,
            backend.world,
            receivers,
            bank,
            backend.transmitters,
            backend.air,
            backend.notes,
            backend.emulator,
            backend.rack,
        )
        yield Radios(bench, senders, failures)


def open_transmitter(plan: RadioPlan, air: Endpoint | None) -> Transmitter:
    """Open one of ``Bench.transmitters``, in any process. The caller closes it."""
    if plan.duplex:
        transmitter: Transmitter = RemoteTransmitter(plan, air)
    else:
        transmitter = driver_named(plan.driver).open_transmitter(plan, air)
    return InvertedTransmitter(transmitter) if plan.inverted else transmitter


def silence(plan: RadioPlan, air: Endpoint | None) -> None:
    """Silence one of ``Bench.transmitters`` whose process has died.

    It raises ``RadioError`` if the radio cannot be reached, or if somebody else holds it by now.

    Args:
        air: This is the bench's, or ``None`` if the bench's own process has died. A radio that also
            receives is then opened here, since that process no longer holds it.
    """
    if plan.duplex and air:
        with closing(RemoteTransmitter(plan, air)) as transmitter:
            transmitter.silence()
    else:
        driver_named(plan.driver).silence(plan, air)


def check_serials(radios: Sequence[RadioInfo]) -> None:
    """Raise ``RadioError`` if two addresses lead to one radio. A duplex radio counts once."""
    seen: dict[str, str] = {}
    for radio in (radio for radio in radios if not radio.duplex):
        if radio.serial and seen.setdefault(radio.serial, radio.name) != radio.name:
            raise RadioError(
                f"{seen[radio.serial]} and {radio.name} both have the serial {radio.serial}, so "
                "their addresses lead to one radio. Give each radio an address of its own."
            )
