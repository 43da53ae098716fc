"""``server``, ``device`` and ``keys``: the roles of ``run``, on separate hosts."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from airsum.commands.options import File, Json, Overrides
from airsum.commands.train import Out, Resume, experiment_for, train
from dsp.errors import InputError

if TYPE_CHECKING:
    from airsum.experiment import Experiment
    from hw.layout import RadioPlan
    from hw.wire import Endpoint

_PORT = 5740
_LOCAL = f"127.0.0.1:{_PORT}"
Keys = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="This side's file from `airsum keys`, or the folder."),
]


def server(
    file: File = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Any address but loopback needs --keys.")
    ] = _LOCAL,
    keys: Keys = None,
    out: Out = None,
    resume: Resume = False,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Train with devices that are started by hand, on any host."""
    experiment = experiment_for(file, overrides, out if resume else None)
    train(experiment, out, resume, as_json, _endpoint(experiment, listen, keys, None))


def device(
    name: Annotated[
        str, typer.Option(help="Such as digits/0. Devices on its radio's other channels come too.")
    ],
    file: File = None,
    server: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where it listens.")] = _LOCAL,
    keys: Keys = None,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]DATA", help="This device's own data, which never leaves it."),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Be one device of an experiment, until its server is done."""
    from airsum.experiment import load_experiment
    from hw.schema import nearest

    experiment = load_experiment(file, overrides)
    layout = experiment.layout
    if name not in layout.devices:
        raise InputError(f'--name: no device is called "{name}". {nearest(name, layout.devices)}')
    plan = next(plan for plan in layout.transmitters if name in plan.devices)
    endpoint, own_data = _endpoint(experiment, server, keys, plan), {}
    for entry in data or []:
        owner = next((other for other in plan.devices if entry.startswith(f"{other}=")), name)
        own_data[owner] = entry.removeprefix(f"{owner}=")

    from fl_nodes.device import DeviceProcess

    air = endpoint.next_port() if experiment.radio.on_air_emulator else None
    DeviceProcess(experiment, plan, air, own_data).serve(
        endpoint, lambda news: print(f"{name}: {news}", file=sys.stderr, flush=True)
    )


def keys(
    file: File = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")] = Path("keys"),
    overrides: Overrides = None,
) -> None:
    """Make the keys with which a server and its devices know each other."""
    from airsum.experiment import load_experiment
    from fl_nodes.keys import file_name, make_keys

    transmitters = load_experiment(file, overrides).layout.transmitters
    make_keys(out, transmitters)
    print("Copy each file to its own host alone, and pass it with --keys:")
    for plan in (None, *transmitters):
        print(f"  {out / file_name(plan)}  {', '.join(plan.devices) if plan else 'the server'}")


def _endpoint(
    experiment: "Experiment", address: str, keys: Path | None, plan: "RadioPlan | None"
) -> "Endpoint":
    from fl_nodes.keys import read_keys
    from hw.wire import Credentials, Endpoint

    plutos = any(radio.driver == "pluto" for radio in experiment.layout.transmitters)
    if plutos and experiment.radio.virtual:
        raise InputError(
            "radio.virtual: virtual Plutos serve only the devices that `airsum run` starts. To "
            'rehearse across hosts, use radio.driver = "emulated".'
        )
    host, port = address.split(":", 1) if ":" in address else (address, str(_PORT))
    if not (host and port.isdecimal() and 1 <= int(port) < 65535):
        raise InputError(f'"{address}" is not HOST:PORT, such as {_LOCAL}')
    credentials = read_keys(keys, plan) if keys else Credentials()
    return Endpoint("127.0.0.1" if host == "localhost" else host, int(port), credentials)
