"""Transmitters that live in the server's process, for devices in other processes.

Emulated transmitters are such, and so is the transmitting half of a radio that also receives. This
socket stands in for the cable from a device to its radio. It is not the control link, and only
``hw`` sees what crosses it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from threading import Event, Thread
from typing import Annotated, Literal, cast

import msgspec
import numpy as np
import zmq

from airsum_support.errors import AirsumError, RadioError
from airsum_support.limits import MAX_MESSAGE_BYTES
from airsum_support.shared_memory import WORTH_A_BLOCK_BYTES, Borrower, Lender, Ticket
from airsum_support.wire import Arrays, Caller, Endpoint, Listener, Malformed
from dsp.arrays import Complex
from hw.interfaces import Outcome, RadioInfo, Transmitter, Trimmable, send_if_near
from hw.layout import RadioPlan

_PATIENCE_S = 120.0
_ANY_DISTANCE = 1 << 62
_MOST_LENDERS = 32
"""More radios than this send through the socket, because each block takes two open files."""
_Size = Annotated[int, msgspec.Meta(ge=1, le=MAX_MESSAGE_BYTES)]


class _Call(msgspec.Struct):
    radio: int
    method: Literal["open", "position", "lend", "send", "confirm", "mute", "trim"]
    start: int = 0
    most_ahead: int = 0
    ppm: float = 0.0
    shape: tuple[_Size, _Size] = (1, 1)


class _Answer(msgspec.Struct):
    info: RadioInfo | None = None
    position: int = 0
    outcome: Outcome = "late"
    sent: bool = False
    error: str = ""
    ticket: Ticket | None = None


class TransmitterServer:
    """Serves transmitters from a thread.

    Args:
        radios: By a transmitter's index, a function that gives it, and opens it if need be.
    """

    def __init__(self, radios: Mapping[int, Callable[[], Transmitter]], endpoint: Endpoint) -> None:
        self._radios = radios
        self._lenders: defaultdict[int, Lender] = defaultdict(Lender)
        self._listener: Listener[_Call] = Listener(endpoint, _Call)
        self.endpoint = self._listener.endpoint
        self._closing = Event()
        self._thread = Thread(target=self._serve, name="air", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while not self._closing.is_set():
            if received := self._listener.receive(0.05):
                try:
                    answer = self._answer(*self._listener.codec.decode(received[1]))
                except (Malformed, AirsumError) as error:
                    answer = _Answer(error=str(error))
                except Exception as error:  # a user's radio may raise any, and its device waits
                    answer = _Answer(error=f"a transmitter raised {type(error).__name__}: {error}")
                self._listener.send(received[0], answer)
        self._listener.close()

    def _answer(self, call: _Call, arrays: Arrays) -> _Answer:
        radio = self._radios[call.radio]()
        match call.method:
            case "open":
                return _Answer(info=radio.info)
            case "position":
                return _Answer(position=radio.position())
            case "lend" if len(self._radios) <= _MOST_LENDERS:
                return _Answer(ticket=self._lenders[call.radio].lend(call.shape))
            case "send":
                samples = arrays[0] if arrays else self._lenders[call.radio].filled()
                samples = np.asarray(samples, np.complex64)
                return _Answer(sent=send_if_near(radio, call.start, samples, call.most_ahead))
            case "confirm":
                return _Answer(outcome=radio.confirm())
            case "mute":
                radio.mute()
            case "trim" if radio.info.trimmable:
                cast(Trimmable, radio).trim_clock(call.ppm)
        return _Answer()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()


class RemoteTransmitter:
    """A transmitter behind a ``TransmitterServer``."""

    def __init__(self, plan: RadioPlan, endpoint: Endpoint | None) -> None:
        assert endpoint
        self._plan, self._endpoint = plan, endpoint
        self._caller: Caller[_Answer] | None = None
        self._sending, self._borrower = False, Borrower()
        self._lent: Complex | None = None
        self._same_host = bool(endpoint.credentials.token)  # only a private endpoint has one
        info = self._call("open").info
        assert info
        self.info = msgspec.structs.replace(info, duplex=plan.duplex)

    def _call(self, method: str, arrays: Arrays = (), **fields: object) -> _Answer:
        # Out of reach until it has answered, so that no later call can read this one's answer.
        caller, self._caller = self._caller or self._connect(), None
        try:
            caller.send({"radio": self._plan.index, "method": method, **fields}, arrays)
            received = caller.receive(_PATIENCE_S if method in ("lend", "send", "confirm") else 8)
            if received == "connected":
                received = caller.receive(_PATIENCE_S)
            if not isinstance(received, tuple):
                raise RadioError(
                    f"{self._plan.name}: the server's process holds this radio, and does not "
                    f"answer at {self._endpoint.url}. Check that the server runs, that this port "
                    "can be reached as well as its own, and that the server is not out of open "
                    "files (ulimit -n)."
                )
        except BaseException:
            caller.close()
            raise
        self._caller = caller
        if received[0].error:
            raise RadioError(received[0].error)
        return received[0]

    def _connect(self) -> Caller[_Answer]:
        try:
            return Caller(self._endpoint, _Answer)
        except zmq.ZMQError as error:
            raise RadioError(
                f"{self._plan.name}: it cannot open a socket ({error.strerror}). Raise the limit "
                "on open files (ulimit -n)."
            ) from error

    def position(self) -> int:
        return self._call("position").position

    def buffer(self, shape: tuple[int, int]) -> Complex:
        self._lent = None
        if self._same_host and 8 * shape[0] * shape[1] >= WORTH_A_BLOCK_BYTES:
            ticket = self._call("lend", shape=shape).ticket
            self._lent = self._borrower.open(ticket, shape) if ticket else None
            self._same_host = self._lent is not None
        return np.empty(shape, np.complex64) if self._lent is None else self._lent

    def send(self, start: int, samples: Complex) -> None:
        self.send_if_near(start, samples, _ANY_DISTANCE)

    def send_if_near(self, start: int, samples: Complex, most_ahead: int) -> bool:
        self._sending, in_block, self._lent = True, samples is self._lent, None
        arrays = [] if in_block else [np.asarray(samples, np.complex64)]
        return self._call("send", arrays, start=start, most_ahead=most_ahead).sent

    def confirm(self) -> Outcome:
        self._sending = False
        return self._call("confirm").outcome

    def trim_clock(self, ppm: float) -> None:
        self._call("trim", ppm=float(ppm))

    def mute(self) -> None:
        if self._sending and self._caller:
            with suppress(RadioError):  # a server that has gone has closed its radios
                self.silence()

    def silence(self) -> None:
        """Mute it, whoever queued its burst."""
        self._sending = False
        self._call("mute")

    def close(self) -> None:
        self.mute()
        if self._caller:
            self._caller.close()
            self._caller = None
