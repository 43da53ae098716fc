import subprocess
import sys
import tomllib
from functools import partial

import pytest
import tomli_w
import torch
from pydantic import ValidationError

import airsum
from fl_nodes.learning.settings import TaskSettings


def task_in(folder, **values):
    return TaskSettings.model_validate(values, context={"folder": folder})


def test_paths_are_anchored_and_survive_toml(tmp_path):
    (tmp_path / "net.py").touch()
    task = task_in(tmp_path, data="rooms.csv", model="net:build", classes=[1, "b"])
    assert (task.name, task.data) == ("rooms", f"{tmp_path}/rooms.csv")
    assert task.model == f"{tmp_path}/net.py:build"
    text = tomli_w.dumps(task.model_dump(exclude_none=True))
    assert task_in("/elsewhere", **tomllib.loads(text)) == task


def test_fingerprint_leaves_out_only_what_belongs_to_a_host(tmp_path):
    (tmp_path / "net.py").touch()
    values = {"name": "a", "data": "rooms.csv", "model": "net:build"}
    here = task_in(tmp_path, **values).fingerprint()
    assert task_in("/elsewhere", **values, compute="cuda").fingerprint() == here
    for change in ({"data": "halls.csv"}, {"model": "net:other"}, {"learning_rate": 0.2}):
        assert task_in(tmp_path, **values | change).fingerprint() != here


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"data": "digit"}, "Did you mean 'digits'"),
        ({"data": "Fashion_MNIST"}, "Did you mean 'fashion-mnist'"),
        ({"model": "cnm"}, "Did you mean 'cnn'"),
        ({"compute": "gpu"}, "'cuda'"),
        ({"name": "a\nb"}, "printable"),
        ({"devices_per_round": 5}, "there are 4 devices"),
        ({"devices_per_round": 2, "min_devices": 3}, "a round has 2"),
        ({"objective": "regression", "classes": ["a", "b"]}, "no classes"),
    ],
)
def test_impossible_settings(values, message):
    with pytest.raises(ValidationError, match=message):
        TaskSettings(**{"data": "digits"} | values)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [0.5, 1, 1, 1, 1, 1]),
        ("cosine", [0.5, 1, 1, 0.625, 0.25, 0.25]),
        ("exponential", [0.5, 1, 1, 0.5, 0.25, 0.0625]),
        ("step", [0.5, 1, 1, 1, 0.25, 0.0625]),
        ("inverse-time", [0.5, 1, 1, 0.4, 0.25, 1 / 7]),
    ],
)
def test_schedules(schedule, rates):
    shape = {"schedule": schedule, "decay": 0.25, "decay_rounds": 10, "warmup_rounds": 2}
    task = TaskSettings(data="digits", learning_rate=1, **shape)
    assert [task.rate(number) for number in (1, 2, 3, 8, 13, 23)] == pytest.approx(rates)
    assert task.rate(10**9) > 0


def test_settings_and_schema_need_no_torch():
    code = (
        "import sys, fl_nodes.learning.settings, fl_nodes.data.schema;"
        "assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("optimizer", "rate"),
    [
        ("adam", 0.001),
        ("torch.optim:AdamW", 0.001),
        (torch.optim.Adam, 0.001),
        (partial(torch.optim.Adam, amsgrad=True), 0.001),
        (torch.optim.SGD, 0.1),
        ("adams_tools:momentum", 0.1),
    ],
)
def test_adam_has_its_own_default_rate_however_it_is_named(optimizer, rate):
    def task(**more):
        tasks = [{"data": "digits", "optimizer": optimizer, **more}]
        return airsum.load_experiment(None, {"task": tasks}).task[0]

    assert task().learning_rate == rate and task(learning_rate=0.5).learning_rate == 0.5
