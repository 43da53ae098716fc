"""Runs that are killed, interrupted, starved of disk or long. ``--long`` gives the full sizes."""

import errno
import os
import random
import signal
import time
from statistics import fmean

import numpy as np
import psutil
import pytest

import airsum

FAULTS = [
    {"kind": kind, "probability": 0.03}
    for kind in ("underflow", "overflow", "late", "silent", "tone")
]
SMALL = {"array.antennas": 8, "task.0.devices": 2, "task.1.devices": 2}


def results(folder):
    run = airsum.load_run(folder)
    lines = [(x.round, x.task, x.loss, x.nmse_db) for t in run.tasks.values() for x in t.lines]
    models = {(t, k): v.tobytes() for t in run.tasks for k, v in run.model(t).items()}
    return lines, models, run.events


def test_killed_at_random_moments_it_resumes_to_the_same_bits(shell, long):
    kills, rounds = (50, 1500) if long else (3, 60)
    settings = {"radio.profile": "free-running", "radio.fault": FAULTS, "rounds": rounds}
    experiment = airsum.load_experiment(None, SMALL | settings | {"task.0.server_momentum": 0.5})
    (shell.folder / "e.toml").write_text(experiment.to_toml())
    unbroken = shell.start("run", "e.toml", "--out", "unbroken")
    rng, landed = random.Random(0), 0
    for kill in range(kills):
        before = shell.rounds("broken")
        process = shell.start("run", "e.toml", "--out", "broken", "--resume")
        if kill % 3:  # while it trains, and otherwise while it starts
            shell.wait_for(lambda: shell.rounds("broken") > before)  # noqa: B023
            time.sleep(rng.uniform(0, 1 if long else 0.6))
        else:
            time.sleep(rng.uniform(0, 5))
        if process.poll() is None:
            family = shell.family(process)
            process.kill()
            landed += process.wait() == -signal.SIGKILL
            shell.wait_until_gone(family)
    assert landed == kills or (landed and not long)
    shell.run("run", "e.toml", "--out", "broken", "--resume")
    assert unbroken.wait(900) == 0
    assert results(shell.folder / "broken") == results(shell.folder / "unbroken")
    assert len(shell.lines("broken/metrics.jsonl")) == 2 * rounds


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_every_process_and_leaves_a_readable_run(shell, number, status):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    process = shell.start("run", "--out", "r", "--set", "rounds=99999", preexec_fn=hear_ctrl_c)
    shell.wait_for(lambda: shell.rounds("r") > 2)
    second = shell.run("run", "--out", "r", "--resume", status=2)
    assert "in use by another run" in second.stderr
    family = shell.family(process)
    process.send_signal(number)
    assert process.wait(60) == status
    shell.wait_until_gone(family)
    run = airsum.load_run(shell.folder / "r")
    assert run.tasks["digits"].round.tolist() == list(range(1, shell.rounds("r") + 1))
    assert run.events[-1].kind == "stopped"
    assert (shell.folder / "r/report.html").exists()
    assert "--resume" in process.log.read_text()
    assert "Traceback" not in process.log.read_text()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_device_that_dies_or_hangs_is_left_out(tmp_path, number):
    before = set(psutil.Process().children(recursive=True))
    victims = []

    def strike(progress):
        if progress.round == 20:
            family = set(psutil.Process().children(recursive=True)) - before
            victims.append(min((p for p in family if not p.children()), key=lambda p: p.pid))
            victims[0].send_signal(number)
        if progress.round == 40 and number == signal.SIGSTOP:
            victims[0].send_signal(signal.SIGCONT)
            time.sleep(1)

    experiment = airsum.load_experiment(None, {"network.deadline_s": 3})
    run = airsum.run(experiment, tmp_path / "r", on_round=strike, report=False)
    devices = sum(task.devices for task in run.tasks.values())
    assert set(devices[:20]) == {8}
    assert set(devices[20:40]) == {7}
    assert devices[-1] == (8 if number == signal.SIGSTOP else 7)
    assert run.tasks["digits"].accuracy[-10:].mean() > 0.93
    assert {event.kind for event in run.events} & {"left", "failed", "slow"}


def test_a_full_disk_is_a_clear_error_and_the_checkpoint_stays_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    experiment = airsum.load_experiment(None, SMALL | {"rounds": 2})
    airsum.run(experiment, tmp_path, report=False)
    checkpoint = (tmp_path / "checkpoints/latest.safetensors").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(airsum.AirsumError, match="No space left"):
        airsum.run(
            experiment.replace({"rounds": 2000}),
            tmp_path,
            resume=True,
            on_round=lambda _: patch.setattr(os, "fsync", full),
        )
    assert (tmp_path / "checkpoints/latest.safetensors").read_bytes() == checkpoint
    assert not list(tmp_path.rglob("*.draft"))


def test_memory_and_open_files_stay_flat_under_random_faults(tmp_path, long):
    rounds, samples = 5000 if long else 120, []
    before = set(psutil.Process().children(recursive=True))

    def measure(progress):
        if progress.round % (rounds // 20) == 0:
            us = {psutil.Process(), *psutil.Process().children(recursive=True)} - before
            memory = sum(process.memory_info().rss for process in us)
            samples.append((memory / 1e6, sum(process.num_fds() for process in us)))

    settings = {"radio.profile": "free-running", "radio.fault": FAULTS, "rounds": rounds}
    experiment = airsum.load_experiment(None, SMALL | settings)
    run = airsum.run(experiment, tmp_path, on_round=measure, report=False)
    memory_mb, files = np.array(samples).T
    print(f"MB {memory_mb.round()}, open files {files}, events {len(run.events)}")
    assert fmean(memory_mb[-5:]) < fmean(memory_mb[5:10]) + 60
    assert len(set(files[1:])) == 1
    assert {"underflow", "overflow", "tone", "left-out"} <= {event.kind for event in run.events}
    assert run.tasks["digits"].accuracy[-10:].mean() > 0.9
