"""airsum: its emulator behind the radio interfaces, its server and devices, and its command."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import work
from threadpoolctl import threadpool_limits
from work import Array

import airsum

COMMAND = Path(sys.executable).with_name("airsum")


def channel(taps: int, folded: bool) -> tuple[float, float]:
    from dsp.ofdm import NOISE_PER_SAMPLE
    from dsp.threads import in_parallel
    from hw.channel.model import Channel
    from hw.emulator.air import EmulatedAir
    from hw.emulator.chains import RX_LEVEL
    from hw.emulator.radios import EmulatedReceiver, EmulatedTransmitter

    sent, paths, combiner = work.channel_inputs(taps)
    settings = {
        "task": [{"name": f"t{n}", "data": "digits"} for n in range(work.CHAINS)],
        "array.mode": "analog" if folded else "capture",
        "channel.snr_db": 10 * np.log10(NOISE_PER_SAMPLE / work.NOISE_VAR),
    }
    air = EmulatedAir(airsum.load_experiment(None, settings).layout)
    if air.bank:
        codes = np.rint(np.angle(combiner.sum(axis=0)) / (2 * np.pi) * 8).astype(int) % 8
        air.bank.set(codes.reshape(work.CHAINS, -1))
    transmitters, receiver = [EmulatedTransmitter(tx) for tx in air.tx], EmulatedReceiver(air.rx[0])
    threadpool_limits(1, "blas")

    def receive() -> Array:
        air.begin_round(1)
        air.channel, start = Channel(paths[None], np.zeros(1)), transmitters[0].position() + 100
        for transmitter, samples in zip(transmitters, sent, strict=True):
            transmitter.send(start, samples[None])
        receiver.arm(start / air.rate_hz, work.SAMPLES)
        samples = receiver.collect().samples
        if folded:
            return samples
        parts = np.array_split(samples, 50, axis=1)
        return np.concatenate(in_parallel(lambda part: combiner @ part, parts), axis=1)

    seconds, chains = work.timed(receive, 9)
    return seconds, work.noise_in(chains / RX_LEVEL, taps)


def study() -> tuple[float, float]:
    size = {"tasks": work.TASKS, "devices": work.DEVICES, "antennas": work.TASKS * work.ELEMENTS}
    seconds, (result,) = work.timed(lambda: airsum.study(**size, draws=work.DRAWS), 3)
    return seconds, 10 ** (result.nmse_db / 10)


def one_round(combiner: str) -> tuple[float, float]:
    """The model goes down to every device, which makes up a Gaussian update."""
    from fl_nodes.control.launcher import Launcher
    from fl_nodes.control.protocol import Welcome
    from fl_nodes.opening import open_server

    settings = {"task": [{"data": "digits", "devices": work.CLIENTS}], "array.mode": "analog"}
    experiment = airsum.load_experiment(None, settings | {"uplink.combiner": combiner})
    experiment, welcome = experiment.replace({"audit": False}), Welcome([work.PARAMETERS], None)
    model, numbers = np.zeros(work.PARAMETERS, np.float32), iter(range(1, 1000))
    with (
        closing(Launcher(False)) as launcher,
        open_server(experiment, welcome, launcher, id) as opened,
    ):

        def step() -> Array:
            outcome = opened.server.round(next(numbers), [model], range(work.CLIENTS))
            estimate = outcome.tasks[0].estimate
            np.subtract(model, estimate, out=model)
            return estimate

        seconds, estimate = work.timed(step, work.ROUNDS)
    from fl_nodes.device_group import TestVectors

    vectors = TestVectors(0, 0, range(work.CLIENTS), work.PARAMETERS)
    exact = vectors.update(model, work.ROUNDS + 1, range(work.CLIENTS)).mean(axis=0)
    return seconds, float(np.sum((estimate - exact) ** 2) / np.sum(exact**2))


def launch(_: float) -> tuple[float, float]:
    """The built-in experiment, which has eight devices, with torch and the emulated air."""
    with tempfile.TemporaryDirectory() as folder:
        command = [COMMAND, "run", "--json", "--set", "rounds=1"]
        started_s = time.time()
        with subprocess.Popen(
            [*command, "--out", folder], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            line = json.loads(process.stdout.readline())
            seconds = time.time() - started_s
            process.communicate()
    return seconds, 10 ** (line["nmse_db"] / 10)


def _command(words: str, folder: str) -> tuple[float, list[str]]:
    """Return how long the command takes in this folder, and the lines that it prints."""
    started_s = time.perf_counter()
    done = subprocess.run([COMMAND, *words.split()], cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - started_s, done.stdout.decode().splitlines()


def link(options: str) -> tuple[float, float]:
    """A trial of a million entries on the built-in array."""
    result = json.loads(_command(f"link --length 1000000 --trials 5 --json {options}", ".")[1][-1])
    return result["wall_s"], 10 ** (result["nmse_db"] / 10)


def run(options: str) -> tuple[float, float]:
    """The built-in experiment, from the command to its exit."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, lines = _command(f"run --json {options}", folder)
    return seconds, json.loads(lines[-1])["accuracy"]


def sweep(options: str = "") -> tuple[float, float]:
    """24 small points of ``link``, from the command to its exit."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = _command(
            f"sweep --vary array.bits=2,3,4 --seeds 8 --out out {options}", folder
        )
        rows = csv.DictReader(Path(folder, "out/sweep.csv").read_text("utf-8-sig").splitlines())
    return seconds, float(np.mean([10 ** (float(row["nmse_db"]) / 10) for row in rows]))


def train(data: str, tasks: int, devices: int, antennas: int, rounds: int) -> tuple[float, float]:
    """A whole run on the matrix model, with its run folder and its checkpoints."""
    task = {"data": data, "devices": devices, "model": "mlp" if data == "digits" else "cnn"}
    settings = {"task": [task | {"name": f"t{n}"} for n in range(tasks)], "rounds": rounds + 1}
    settings |= {"radio.driver": "matrix", "array.antennas": antennas, "audit": False}
    experiment, times = airsum.load_experiment(None, settings), []
    with tempfile.TemporaryDirectory() as folder:
        run = airsum.run(
            experiment, folder, on_round=lambda _: times.append(time.perf_counter()), report=False
        )
    return (times[-1] - times[0]) / rounds, float(run.tasks["t0"].accuracy[-1])


work.answer(
    channel=channel,
    study=study,
    round=one_round,
    launch=launch,
    train=train,
    link=link,
    run=run,
    sweep=sweep,
)
