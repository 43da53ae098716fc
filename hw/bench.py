"""Open a bench. This is the one place that knows which backend the settings ask for."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Protocol

from threadpoolctl import threadpool_limits

from dsp.errors import RadioError
from dsp.threads import in_parallel
from hw.emulator.air import Air
from hw.emulator.radios import EmulatedReceiver
from hw.emulator.remote import AirServer, RemoteTransmitter
from hw.interfaces import Bank, Capture, Clock, RadioInfo, Receiver, Transmitter
from hw.layout import Layout, RadioPlan
from hw.wire import Endpoint


class World(Protocol):
    """What surrounds the radios. A real one moves on by itself, and cannot be saved."""

    def begin_round(self, round: int) -> None: ...

    def snapshot(self) -> bytes:
        """All that ``restore`` needs to go on as if never stopped, or nothing."""
        ...

    def restore(self, snapshot: bytes) -> None: ...


@dataclass(frozen=True)
class Bench:
    """The server's side, open, and the plans from which the transmitters can be opened.

    Attributes:
        air: Where transmitters find the emulated air, if there is one.
        notes: What a user should know about how it was set up.
    """

    layout: Layout
    clock: Clock
    world: World
    receivers: Sequence[Receiver]
    bank: Bank | None
    transmitters: Sequence[RadioPlan]
    air: Endpoint | None = None
    notes: Sequence[str] = ()

    def capture(self, start_s: float, count: int) -> list[Capture]:
        """The same stretch of time from every receiver, as nearly as they manage."""
        for receiver in self.receivers:
            receiver.arm(start_s, count)
        return in_parallel(lambda receiver: receiver.collect(), self.receivers)


@contextmanager
def open_bench(layout: Layout, air_at: Endpoint | None = None) -> Iterator[Bench]:
    """Open the receivers and the bank, and start whatever is emulated.

    Args:
        air_at: Where an emulated air listens for transmitters. By default, a private local port.
    """
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))  # the work is already spread over threads
        if layout.radio.driver != "emulated":
            raise RadioError("SCAFFOLD: drivers")
        air = Air(layout)
        server = stack.enter_context(closing(AirServer(air, air_at or Endpoint.private())))
        receivers = [EmulatedReceiver(chains) for chains in air.rx]
        measured = air.room.measured
        skipped = measured.skipped if measured else 0
        notes = (
            [f"{skipped} rows of the channel file have gaps, and are skipped"] if skipped else []
        )
        yield Bench(
            layout, air, air, receivers, air.bank, layout.transmitters, server.endpoint, notes
        )


def open_transmitter(plan: RadioPlan, air: Endpoint | None) -> Transmitter:
    """Open one of ``Bench.transmitters``, in any process. The caller closes it."""
    assert air
    return RemoteTransmitter(plan, air)


def check_serials(radios: Sequence[RadioInfo]) -> None:
    """Raise ``RadioError`` if two addresses lead to one radio."""
    seen: dict[str, str] = {}
    for radio in radios:
        if radio.serial and seen.setdefault(radio.serial, radio.name) != radio.name:
            raise RadioError(
                f"{seen[radio.serial]} and {radio.name} both have the serial {radio.serial}, so "
                "their addresses lead to one radio. Give each radio an address of its own."
            )
