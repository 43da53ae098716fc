import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import airsum

SHORT = {"rounds": 4, "task.0.devices": 3, "task.1.devices": 2, "array.antennas": 16}


def train(folder, overrides, **options):
    return airsum.run(airsum.load_experiment(None, overrides), folder, report=False, **options)


def test_the_built_in_experiment_learns_as_well_as_without_the_air(shell):
    done = shell.run("run", "--out", "air", "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert lines == shell.lines("air/metrics.jsonl")
    assert [(x["round"], x["devices"]) for x in lines] == [(n // 2 + 1, 4) for n in range(200)]
    assert (shell.folder / "air/report.html").exists()
    air = airsum.load_run(shell.folder / "air")
    exact = train(shell.folder / "exact", {"uplink.combiner": "error-free"})
    assert air.tasks["digits"].accuracy[-1] >= 0.93
    assert -25 < air.pooled_nmse_db < -5
    assert "emulated" in air.manifest.starts[0].hardware[0]["hardware"]
    for name, task in air.tasks.items():
        best = exact.tasks[name].accuracy[-10:].mean()
        assert task.accuracy[-10:].mean() == pytest.approx(best, abs=0.02)


def test_the_model_comes_from_the_air_and_audit_does_not_touch_it(tmp_path):
    changes = {"audit": True}, {"audit": False}, {"channel.snr_db": 19}
    runs = [train(tmp_path / str(n), SHORT | change) for n, change in enumerate(changes)]
    models = [b"".join(array.tobytes() for array in run.model("digits").values()) for run in runs]
    assert models[0] == models[1] != models[2]
    assert np.isnan(runs[1].tasks["digits"].nmse_db).all()


def test_a_run_is_never_overwritten_and_resumes_only_with_more_rounds(tmp_path):
    seen = []
    train(tmp_path, SHORT)
    before = (tmp_path / "metrics.jsonl").read_bytes()
    for change, resume, message in [
        ({}, False, "is not empty"),
        ({"array.bits": 2}, True, "array.bits was 3, and is now 2"),
        ({"rounds": 3}, True, "fewer rounds"),
    ]:
        with pytest.raises(airsum.InputError, match=message):
            train(tmp_path, SHORT | change, resume=resume)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"round":5,"task":"dig')
    run = train(tmp_path, SHORT | {"rounds": 6}, resume=True, on_round=seen.append)
    assert (tmp_path / "metrics.jsonl").read_bytes().startswith(before)
    assert run.tasks["digits"].round.tolist() == [1, 2, 3, 4, 5, 6]
    assert [progress.round for progress in seen] == [5, 6]


def test_a_device_that_crashes_shows_its_own_error(shell):
    (shell.folder / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        if self.training and Net.calls > 12:\n"
        "            raise ZeroDivisionError('my own bug')\n"
        "        Net.calls += self.training\n"
        "        return super().forward(x.flatten(1))\n"
        "Net.calls = 0\n"
        "def make():\n"
        "    return Net(64, 10)\n"
    )
    (shell.folder / "e.toml").write_text('[[task]]\ndata = "digits"\nmodel = "net:make"\n')
    assert "my own bug" in shell.run("run", "e.toml", "--out", "r", status=1).stderr
    assert airsum.load_run(shell.folder / "r").tasks["digits"].round[0] == 1


def test_a_plain_script_needs_no_main_guard(tmp_path):
    script = "import airsum\nprint('once')\nairsum.run(airsum.load_experiment(None, ['rounds=1']))"
    (tmp_path / "script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path) == b"once\n"
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 1


def test_a_stored_run_of_format_1_opens_replays_and_resumes(tmp_path):
    """The folder is never written again: it stands for what users have kept."""
    folder = shutil.copytree(Path(__file__).with_name("stored") / "run-1", tmp_path / "run")
    stored = airsum.load_run(folder)
    assert airsum.replay(folder).nmse_db == pytest.approx(stored.pooled_nmse_db, abs=0.1)
    resumed = airsum.run(stored.experiment.replace({"rounds": 3}), folder, resume=True)
    task = resumed.tasks["breast-cancer"]
    assert task.lines[:2] == stored.tasks["breast-cancer"].lines
    assert task.loss[2] < task.loss[1]


def test_a_run_from_a_later_release_is_refused(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("stored") / "run-1", tmp_path / "run")
    (folder / "run.json").write_text('{"format": 2}')
    with pytest.raises(airsum.InputError, match="Upgrade airsum"):
        airsum.load_run(folder)


def test_a_task_that_diverges_is_named_and_the_other_goes_on(tmp_path):
    with pytest.raises(airsum.AirsumError, match=r"digits was not updated .* NaN or infinity"):
        train(tmp_path, SHORT | {"rounds": 20, "task.0.learning_rate": 1000})
    run = airsum.load_run(tmp_path)
    assert all(np.isfinite(array).all() for array in run.model("digits").values())
    assert run.tasks["breast-cancer"].accuracy[-1] > 0.9
