"""Put a server together with its scheme, its devices and its medium, and take it apart again."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from msgspec import structs
from threadpoolctl import threadpool_limits

from airsum_support.events import Event, OnEvent
from airsum_support.memory import keep_freed_memory
from airsum_support.sealing import sealed
from dsp.decoder import Memory
from fl_nodes.air import AirObserver
from fl_nodes.control.protocol import Welcome
from fl_nodes.schemes.base import Scheme, State
from fl_nodes.schemes.loading import load_scheme
from fl_nodes.schemes.normalized import memory_arrays
from fl_nodes.server import Server
from fl_nodes.settings import Federation
from hw.link.medium import BurstObserver, MediumState, UplinkOptions

if TYPE_CHECKING:
    from airsum_support.wire import Endpoint
    from fl_nodes.control.launcher import Launcher

_SCHEME_PREFIX = "/scheme."
"""No task's arrays begin so, since a task's name is never empty."""


class Recorder(AirObserver, BurstObserver, Protocol):
    """A recorder is told of every burst, and of the calls that they belong to."""


class _ServerState(MediumState):
    """A checkpoint of release 0.1.0 has ``memory`` in place of the scheme's arrays."""

    run: str = ""
    stateful: list[int] = msgspec.field(default_factory=list)
    memory: Memory | None = None


@dataclass(frozen=True)
class Saved:
    """A checkpoint holds this much of the server. Round zero is the start of a run."""

    round: int = 0
    text: str = "{}"
    arrays: State = field(default_factory=dict)


@dataclass(frozen=True)
class OpenServer:
    """The ``hardware`` describes each radio and bank, for the run folder."""

    server: Server
    hardware: list[dict[str, Any]]
    run: str

    def save(self, round: int) -> Saved:
        """Have the devices store their state, and return the server's."""
        server = self.server
        stateful = server.devices.save(round)
        medium = structs.asdict(server.medium.state()) if server.medium else {}
        text = msgspec.json.encode(_ServerState(**medium, run=self.run, stateful=stateful)).decode()
        return Saved(round, text, {_SCHEME_PREFIX + k: a for k, a in server.scheme.state.items()})


@contextmanager
def open_server(
    federation: Federation,
    welcome: Welcome,
    devices_at: "Launcher | Endpoint | None",
    on_event: OnEvent,
    *,
    recorder: Recorder | None = None,
    saved: Saved | None = None,
    state_folder: Path | None = None,
) -> Iterator[OpenServer]:
    """Yield a server whose devices have joined.

    Args:
        devices_at: A launcher starts them on this host. An endpoint is where to listen for ones
            that are started by hand, and an emulated air then listens on the next port. With the
            ``matrix`` driver it is ``None``, since they are in this process.
        state_folder: Devices that are not started by hand keep their own state there.
    """
    keep_freed_memory()
    saved = saved or Saved()
    state = msgspec.json.decode(saved.text, type=_ServerState)
    run, instance = state.run or secrets.token_hex(8), secrets.token_hex(8)
    welcome = structs.replace(
        welcome, run=run, instance=instance, saved_round=saved.round, stateful=state.stateful
    )
    scheme = load_scheme(federation, welcome.lengths, welcome.statistics)
    scheme.state.update(memory_arrays(state.memory) if state.memory else {})
    for name, array in saved.arrays.items():
        if name.startswith(_SCHEME_PREFIX):
            scheme.state[name.removeprefix(_SCHEME_PREFIX)] = array
    parts = _Parts(federation, welcome, scheme, state, state_folder, on_event)
    with ExitStack() as stack:
        if devices_at is None:
            yield OpenServer(*_on_matrix(parts, stack), run)
        else:
            yield OpenServer(*_on_radios(parts, stack, devices_at, recorder), run)


@dataclass(frozen=True)
class _Parts:
    federation: Federation
    welcome: Welcome
    scheme: Scheme
    state: MediumState
    state_folder: Path | None
    on_event: OnEvent


def uplink_options(federation: Federation, scheme: Scheme) -> UplinkOptions:
    uplink = federation.uplink
    return UplinkOptions(
        dither=uplink.dither,
        sync=uplink.sync,
        # A scheme that feeds gains back controls the power itself. One that collects sends none.
        levelling=uplink.levelling and not (scheme.feeds_back or scheme.collects),
        near_far_db=scheme.near_far_db,
        pilot_spacing_s=None if uplink.pilot_spacing_s == "auto" else uplink.pilot_spacing_s,
        retries=uplink.retries,
    )


def _on_matrix(parts: _Parts, stack: ExitStack) -> tuple[Server, list[dict[str, Any]]]:
    from fl_nodes.device_group import DeviceGroup, Host
    from fl_nodes.devices import LocalDevices
    from hw.matrix.medium import MatrixMedium

    federation, layout, medium = parts.federation, parts.federation.layout, None
    count = len(layout.devices)
    group = DeviceGroup(federation, range(count), parts.welcome, Host(parts.state_folder))
    devices = LocalDevices(group, count, parts.welcome.saved_round, parts.on_event)
    if parts.scheme.needs_radio:
        options = uplink_options(federation, parts.scheme)
        medium = MatrixMedium(layout, options, devices.signal, parts.state)
        for note in medium.notes:
            parts.on_event(Event("note", note))
    # The matrices are small, and torch has its own threads.
    stack.enter_context(threadpool_limits(1, "blas"))
    hardware = [{"name": "matrix", "hardware": "the matrix model, with no radio"}] * bool(medium)
    return Server(federation, parts.scheme, devices, medium, parts.on_event), hardware


def _on_radios(
    parts: _Parts, stack: ExitStack, devices_at: "Launcher | Endpoint", recorder: Recorder | None
) -> tuple[Server, list[dict[str, Any]]]:
    from airsum_support.wire import Endpoint
    from calibration.in_use import calibration_of, open_array
    from fl_nodes.control.remote import RemoteDevices
    from hw.bench import open_bench
    from hw.link.commands import TransmitterPool
    from hw.link.uplink import Uplink

    parts.federation.require_radios()
    federation, layout, on_event = parts.federation, parts.federation.layout, parts.on_event
    launcher, control, air_at = None, Endpoint.private(), None
    if isinstance(devices_at, Endpoint):
        control, air_at = devices_at, devices_at.next_port()
    else:
        launcher = devices_at
    bench, calibration = None, None
    if parts.scheme.needs_radio:
        calibration = calibration_of(layout)
        bench = stack.enter_context(open_bench(layout, air_at))
        for note in (*bench.notes, *layout.cautions()):
            on_event(Event("note", note))
    receivers = [radio.info for radio in bench.receivers] if bench else []
    alive = launcher.alive if launcher else None
    devices = RemoteDevices(federation, control, parts.welcome, receivers, alive, on_event)
    registry = devices.registry
    stack.push(lambda kind, *_: registry.close(complete=kind is None))
    if launcher:
        stack.callback(launcher.close)  # the transmitters fall silent before anything else ends
        plans = bench.transmitters if bench else layout.transmitters
        settings = federation.model_dump_json(include=set(Federation.model_fields))
        air = bench.air if bench else None
        launcher.start(settings, plans, registry.endpoint, air, parts.state_folder)
    if bench:
        bench.rehearse()  # while the devices start
    devices.gather()
    if not bench:
        return Server(federation, parts.scheme, devices, None, on_event), []
    pool = sealed(registry, TransmitterPool)
    array = open_array(bench.sealed(), pool, calibration, registry.infos, on_event)
    uplink = Uplink(array, uplink_options(federation, parts.scheme), recorder, parts.state)
    hardware = msgspec.to_builtins([info for _, info in sorted(registry.infos.items())] + receivers)
    if bench.bank:
        hardware.append({"name": bench.bank.info.name, "hardware": bench.bank.info.hardware})
    return Server(federation, parts.scheme, devices, uplink, on_event, recorder), hardware
