"""Start every device of an experiment on this host, and see that none outlives its server.

One child process imports the libraries and loads the data, and then forks a process for each
radio, which shares that memory. When its lifeline closes, every device mutes its radio and exits.
"""

import gc
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path

import msgspec

from airsum_support.errors import AirsumError, InputError
from airsum_support.processes import Child, ending, fork, lifeline, reap
from airsum_support.wire import Caller, Endpoint, make_room_for
from hw.layout import RadioPlan
from hw.settings import RadioSettings

_GRACE_S = 6.0
"""How long a device may take to mute its radio and exit, before it is killed."""
_REPORTED = 3
"""The exit status of a device that has told the server its own error."""


class _Brief(msgspec.Struct):
    federation: str
    plans: Sequence[RadioPlan]
    server: Endpoint
    air: Endpoint | None
    state_folder: str


class Launcher:
    """The devices' processes. Create it early: it imports libraries while the caller gets ready."""

    def __init__(self, training: bool) -> None:
        if not hasattr(os, "fork"):
            raise InputError(
                "radio.driver: each radio gets a process made by fork, which this system does not "
                'have. Use radio.driver = "matrix", or run airsum on Linux.'
            )
        main = _launch_trainers if training else _launch
        self._child = Child(f"{__name__}:{main.__name__}", 2 * _GRACE_S)

    def start(
        self,
        federation: str,
        plans: Sequence[RadioPlan],
        server: Endpoint,
        air: Endpoint | None,
        state_folder: Path | None = None,
    ) -> None:
        """Start a process for each transmitter. ``federation`` is the settings, as JSON."""
        make_room_for(len(plans) * (2 if air else 1))
        self._child.send(
            msgspec.json.encode(_Brief(federation, plans, server, air, str(state_folder or "")))
        )

    def alive(self) -> bool:
        return self._child.alive()

    def close(self) -> None:
        self._child.send(b"")  # a lifeline that closes without this means that the server has died
        self._child.close()


def launcher_for(radio: RadioSettings, training: bool) -> AbstractContextManager[Launcher | None]:
    """Start a launcher, unless the driver keeps the devices in the server's own process."""
    return nullcontext() if radio.driver == "matrix" else closing(Launcher(training))


def _launch_trainers() -> None:
    _launch(training=True)


def _launch(training: bool = False) -> None:
    gc.disable()  # imports make much that lasts, and no garbage to speak of
    from dsp.rehearsal import rehearse_sending
    from fl_nodes.combiners import ERROR_FREE
    from fl_nodes.device import DeviceProcess
    from fl_nodes.device_group import Host
    from fl_nodes.settings import Federation

    if training:
        from fl_nodes.learning.trainer import preload
    rehearse_sending()  # once, for all the forks
    if not (message := lifeline().receive()):
        os._exit(0)
    brief = msgspec.json.decode(message, type=_Brief)
    federation = Federation.model_validate_json(brief.federation)
    if training:  # only now, when the server has downloaded whatever is needed
        with suppress(Exception):  # each device meets the same error, and reports it
            preload(federation.task, federation.seed)
    gc.freeze()  # or each fork's collector would touch, and so copy, the shared pages
    gc.enable()

    def be_device(plan: RadioPlan) -> int:
        host = Host(Path(brief.state_folder) if brief.state_folder else None)
        device = DeviceProcess(federation, plan, brief.air, host)
        try:
            device.serve(brief.server, lambda _: None)
        except Exception:
            return _REPORTED
        return 0

    real = not federation.radio.on_air_emulator and federation.uplink.scheme_name != ERROR_FREE
    devices = {fork(partial(be_device, plan), _GRACE_S): plan for plan in brief.plans}
    _supervise(devices, brief, real)
    os._exit(0)  # taking torch apart would only make the server wait


def _supervise(devices: dict[int, RadioPlan], brief: _Brief, real: bool) -> None:
    """Wait until every process in ``devices`` has ended, and mute each that was killed."""
    from fl_nodes.control.protocol import Failed
    from hw.bench import silence

    caller: Caller[None] = Caller(brief.server, None)
    air = brief.air

    def mute(plan: RadioPlan, message: str) -> str:
        """A radio goes on sending its last buffer when its process is killed."""
        try:
            if real or air:
                silence(plan, air)
        except AirsumError as error:
            message += f", and its radio may still be transmitting: {error}"
            print(f"{plan.name}: {message}", file=sys.stderr)  # the server may be gone
        return message

    def notice_endings() -> None:
        for pid, status in reap().items():
            if (plan := devices.pop(pid, None)) and status not in (0, _REPORTED):
                message = mute(plan, f"its process ended with {ending(status)}")
                caller.send(Failed(plan.index, message))

    while devices and not lifeline().is_cut(0.1):
        notice_endings()
    if lifeline().is_cut(0) and lifeline().receive() is None:
        air = None  # it has gone with the server, which also held each radio that receives
        for plan in (plan for plan in brief.plans if plan.duplex):
            mute(plan, "the server has died")
    kill_at_s = time.monotonic() + _GRACE_S
    while devices:
        time.sleep(0.005)
        for pid in devices if time.monotonic() > kill_at_s else ():
            os.kill(pid, signal.SIGKILL)
        notice_endings()
    caller.close(0 if lifeline().is_cut(0) else 1.0)
