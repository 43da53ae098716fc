"""These are the messages of the control link. The wire adds a version, and any arrays.

A device says ``Hello``, is welcomed or refused, opens its radio and data, and says ``Ready``. From
then on it only answers calls. An answer repeats its call's number, so a stale one is known.
"""

from typing import Annotated, Any

import msgspec

from airsum_support.limits import MAX_DEVICES, MAX_PARAMETERS
from airsum_support.shared_memory import Ticket
from fl_nodes.data.schema import Schema
from hw.interfaces import Outcome, RadioInfo
from hw.link.commands import Command, Gains

Index = Annotated[int, msgspec.Meta(ge=0, lt=MAX_DEVICES)]
Length = Annotated[int, msgspec.Meta(ge=1, le=MAX_PARAMETERS)]
MOST_NUMBERS = 64
Numbers = Annotated[list[float], msgspec.Meta(max_length=MOST_NUMBERS)]


class _Message(msgspec.Struct, tag=True, frozen=True):
    pass


class Hello(_Message, frozen=True):
    """Attributes:
    radio: Which of the experiment's transmitters this process runs.
    instance: Random, and the same for the life of the process.
    """

    radio: Index
    instance: str
    fingerprint: dict[str, Any]


class Ready(_Message, frozen=True):
    """``info`` is ``None`` when the air is not used."""

    info: RadioInfo | None


class Failed(_Message, frozen=True):
    """A device's own error. It has fallen silent."""

    radio: Index
    message: str
    bad_input: bool = False


class Report(msgspec.Struct, frozen=True):
    """One device has trained.

    Attributes:
        numbers: Its encoder's summary, or ``None`` if its update is not finite.
        exact: Its exact update is among the answer's arrays.
    """

    device: Index
    samples: Annotated[int, msgspec.Meta(ge=1, le=2**48)]
    numbers: Numbers | None
    exact: bool = False


class Encoded(msgspec.Struct, frozen=True):
    """One device holds this many OFDM symbols ready, which have this power after their gain."""

    device: Index
    symbols: Annotated[int, msgspec.Meta(ge=0, le=MAX_PARAMETERS)]
    power: Annotated[float, msgspec.Meta(ge=0, le=2)]


class Answer(_Message, frozen=True):
    """Arrays follow for the reports that say so, and for each device of a ``Collect``.

    Attributes:
        unread: The models of a ``Train`` could not be read from shared memory.
    """

    call: int
    reports: list[Report] = []
    encoded: list[Encoded] = []
    stored: bool = False
    position: int = 0
    outcome: Outcome | None = None
    notes: Annotated[list[str], msgspec.Meta(max_length=100)] = []
    unread: bool = False


class Welcome(_Message, frozen=True):
    """The server says what is to be trained.

    Attributes:
        lengths: Each task's update has this many entries.
        schemas: These describe each task's data. Without them, devices send test vectors.
        statistics: So many of each task's entries are running statistics, or none.
        run: This names the run, through all its resumptions.
        instance: This is random, and the same for the life of the server's process.
        saved_round: The run's latest checkpoint is of this round.
        stateful: These devices had state of their own to store at that checkpoint.
    """

    lengths: list[Length]
    schemas: list[Schema] | None
    statistics: list[int] = []
    run: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{0,32}$")] = ""
    instance: str = ""
    saved_round: int = 0
    stateful: list[Index] = []


class Refused(_Message, frozen=True):
    reason: str


class Ping(_Message, frozen=True):
    """Needs no answer. That it can be sent shows that the connection stands."""


class Stop(_Message, frozen=True):
    """The experiment is complete."""


class Train(_Message, frozen=True):
    """One array follows for each task that these devices belong to: its model.

    Attributes:
        published: The models are in these blocks instead, and have these shapes.
    """

    call: int
    round: int
    devices: list[Index]
    published: list[tuple[Ticket, tuple[Length, ...]]] = []


class Granted(msgspec.Struct, frozen=True):
    """This is a scheme's ``Grant`` as a message holds it."""

    device: Index
    gain: Gains
    numbers: Numbers = []


class Encode(_Message, frozen=True):
    """The devices make their payloads, which ``Send`` then puts on the air."""

    call: int
    grants: list[Granted]


class Collect(_Message, frozen=True):
    """The devices answer with what they encode. Only a scheme that ``collects`` may ask."""

    call: int
    grants: list[Granted]


class Settle(_Message, frozen=True):
    """The round is over, and these devices' updates reached their models. It needs no answer."""

    delivered: list[Index]


class Save(_Message, frozen=True):
    """The devices store their own state, since a checkpoint of this round is about to be made."""

    call: int
    round: int
    saved_round: int


class Locate(_Message, frozen=True):
    call: int


class Send(_Message, frozen=True):
    call: int
    orders: list[Command]


class Confirm(_Message, frozen=True):
    call: int


ToServer = Hello | Ready | Failed | Answer
Call = Train | Encode | Collect | Save | Locate | Send | Confirm
ToDevice = Welcome | Refused | Ping | Stop | Settle | Call
