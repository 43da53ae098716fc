import json
import subprocess
import sys

import numpy as np
import pytest

import airsum

SHORT = {"rounds": 4, "task.0.devices": 3, "task.1.devices": 2, "array.antennas": 16}


def train(folder, overrides, **options):
    return airsum.run(airsum.load_experiment(None, overrides), folder, report=False, **options)


def test_the_built_in_experiment_learns_as_well_as_without_the_air(shell, pytestconfig):
    seed = f"seed={pytestconfig.getoption('--seed')}"
    done = shell.run("run", "--out", "air", "--json", "--set", seed)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert lines == shell.lines("air/metrics.jsonl")
    assert [(x["round"], x["devices"]) for x in lines] == [(n // 2 + 1, 4) for n in range(200)]
    assert (shell.folder / "air/report.html").exists()
    air = airsum.load_run(shell.folder / "air")
    exact = train(
        shell.folder / "exact", {"uplink.combiner": "error-free", "radio.driver": "matrix"}
    )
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
    with pytest.raises(airsum.AirsumError, match="my own bug"):
        shell.call("run", "e.toml", "--out", "r")
    assert airsum.load_run(shell.folder / "r").tasks["digits"].round[0] == 1


SCRIPT = """
import sys
import torch
import airsum
from dsp.combiners import BUILT_IN

print("once")
WIDTH = 4

class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(1, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, 2))

x = torch.linspace(-1, 1, 80)[:, None]
task = {"name": "t", "model": Net, "data": torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long())}
task["loss"] = lambda outputs, labels: torch.nn.functional.cross_entropy(outputs, labels)
experiment = {"rounds": 2, "task": [task], "uplink": {"combiner": BUILT_IN["sum-phase"]}}
"""


def test_a_script_needs_no_main_guard_and_its_own_objects_train_and_resume(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT + "airsum.run(experiment)")
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path) == b"once\n"
    (folder,) = (report.parent for report in tmp_path.glob("runs/*/report.html"))
    assert "task.0.model (Net)" in airsum.load_run(folder).notes[0]
    with pytest.raises(airsum.InputError, match=r"was a Python object.* Give it again"):
        airsum.run(None, folder, resume=True)

    def resume(script):
        cell = {"__name__": "__main__"}
        exec(script, cell)
        return airsum.run(
            cell["experiment"] | {"rounds": 20, "seed": 0}, folder, resume=True, report=False
        )

    with pytest.raises(airsum.InputError, match=r"task\.0\.model: Net has changed"):
        resume(SCRIPT.replace("Tanh", "ReLU"))
    assert resume(SCRIPT).tasks["t"].accuracy[-1] > 0.8


def test_the_summary_and_the_folder_say_what_was_synthetic_ignored_and_left_out(shell):
    settings = ["array.mode=synthetic", "array.antennas=8", "rounds=2", "array.bank=rough"]
    settings += ["channel.path_loss_db=[0,0,0,80,0,0,0,0]"]
    done = shell.call("run", "--out", "r", *(word for s in settings for word in ("--set", s)))
    manifest = json.loads((shell.folder / "r/run.json").read_text())
    spent_s, true_s = manifest["synthetic_array"].values()
    assert spent_s == pytest.approx(sum(x["airtime_s"] for x in shell.lines("r/metrics.jsonl")) / 2)
    assert 1 < spent_s / true_s <= 8
    assert "array is synthetic" in manifest["notes"][0] and manifest["notes"][0] in done.stdout
    assert f"spent {spent_s:.3g} s" in done.stdout and f"would spend {true_s:.3g} s" in done.stdout
    assert "devices 3, left out 2" in done.stdout
    assert "array.bank has no effect" in done.stderr


def test_a_run_that_loses_the_link_keeps_its_last_burst_and_its_last_model(tmp_path):
    faults = [{"kind": "overflow", "round": number, "count": 99} for number in (2, 3, 4)]
    settings = {"task": [{"data": "digits", "devices": 2}], "radio.fault": faults, "rounds": 6}
    with pytest.raises(airsum.LinkError, match=r"Its last burst is in .*lost-link"):
        train(tmp_path, settings | {"array.antennas": 4})
    assert list(tmp_path.glob("lost-link/*.sigmf-data"))
    run = airsum.load_run(tmp_path)
    assert run.tasks["digits"].devices.tolist() == [2, 0, 0] and run.model("digits")
