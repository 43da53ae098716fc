import random
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

from airsum_support.errors import AirsumError, InputError
from airsum_support.plugins import refer
from fl_nodes.learning import local, replicas, trainer
from fl_nodes.learning.compiled import model as compiled_model
from fl_nodes.learning.coordinator import Coordinator
from fl_nodes.learning.minibatches import minibatches
from fl_nodes.learning.settings import TaskSettings
from fl_nodes.learning.trainer import Trainer


class Net(nn.Module):
    """Two dense layers with a given layer between them, in a form that is not a plain stack."""

    def __init__(self, middle, inputs=30):
        super().__init__()
        self.body, self.middle, self.head = nn.Linear(inputs, 8), middle, nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.middle(self.body(x)))


class Branching(nn.Module):
    def forward(self, x):
        return x.tanh() if x.mean() > 0 else x.relu()


class RarelyRandom(nn.Module):
    """It draws nothing on the four samples of the trial."""

    def forward(self, x):
        return x * random.random() if len(x) > 4 else x


class Counter(nn.Module):
    def __init__(self, every=1, replace=False, persistent=True, dtype=torch.int64):
        super().__init__()
        self.every, self.replace = every, replace
        self.register_buffer("seen", torch.zeros((), dtype=dtype), persistent=persistent)

    def forward(self, x):
        if self.training and len(x) >= self.every and self.replace:
            self.seen = self.seen + 1
        elif self.training and len(x) >= self.every:
            self.seen += 1
        return x * (1 + self.seen / 100)


def task_with(middle, **values):
    return TaskSettings(data="breast-cancer", model=refer(lambda: Net(middle())), **values)


def dropout():
    return nn.Sequential(nn.LazyLinear(8), nn.BatchNorm1d(8), nn.Dropout())


def updates(task, indices, round=1):
    coordinator = Coordinator(task, 0)
    return Trainer(task, 0, indices).update(coordinator.model, round, indices)


@pytest.fixture
def ways(monkeypatch):
    """The names of the torch ways of training that have run to their end."""
    used = set()

    def watch(name):
        function = getattr(trainer, name)
        monkeypatch.setattr(trainer, name, lambda *a: (function(*a), used.add(name))[0])

    watch("train_one"), watch("train_stack")
    return used


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_update_is_textbook_proximal_sgd(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 3)), np.arange(20) % 2
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    rule = {"proximal": 0.7, "weight_decay": 0.1, "warmup_rounds": 2}
    task = TaskSettings(data=str(tmp_path / "a.npz"), model="linear", devices=1, **rule)
    before = rng.normal(size=8).astype(np.float32)
    x, after = (x - x.mean(axis=0)) / x.std(axis=0), before.astype(float)
    for _ in range(5):
        odds = np.exp(x @ after[:6].reshape(2, 3).T + after[6:])
        error = (odds / odds.sum(axis=1, keepdims=True) - np.eye(2)[y]) / 20
        gradient = np.concatenate([(error.T @ x).ravel(), error.sum(axis=0)])
        after -= 0.05 * (gradient + 0.1 * after + 0.7 * (after - before))
    (update,) = Trainer(task, 0, [0]).update(before, 1, [0])
    assert update.dtype == np.float32
    np.testing.assert_allclose(update, (before - after) / 0.05, atol=1e-5)


@pytest.mark.parametrize("objective", ["classification", "regression"])
def test_the_compiled_loop_equals_torch(monkeypatch, ways, objective):
    def deep(shape, outputs):
        layers = nn.Linear(30, 9, bias=False), nn.ReLU(), nn.Linear(9, 7), nn.ReLU()
        return nn.Sequential(*layers, nn.Linear(7, outputs))

    rule = {"proximal": 0.3, "weight_decay": 0.01, "split": "dirichlet", "batch_size": 70}
    task = TaskSettings(data="breast-cancer", model=refer(deep), objective=objective, **rule)
    compiled, score = updates(task, range(4)), Coordinator(task, 0).evaluate()
    assert not ways
    monkeypatch.setattr(compiled_model, "as_chain", lambda network: None)
    np.testing.assert_allclose(updates(task, range(4)), compiled, atol=2e-5)
    torchs = Coordinator(task, 0).evaluate()
    assert ways and (score.accuracy, score.loss) == pytest.approx((torchs.accuracy, torchs.loss))


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.first = nn.Linear(30, 2), nn.Linear(30, 30)

    def forward(self, x):
        return self.last(torch.relu(self.first(x.view(len(x), -1))))


class Residual(Stack):
    def forward(self, x):
        return self.last(x + torch.relu(self.first(x)))


class Twice(Stack):
    def forward(self, x):
        return self.last(self.first(self.first(x).relu()).relu())


class Talking(Stack):
    def forward(self, x):
        print(end="")
        return self.last(self.first(x).relu())


class Choosing(Stack):
    def forward(self, x):
        return self.last(self.first(x if len(x) < 9 else -x).relu())


@pytest.mark.parametrize("model", [Stack, Residual, Twice, Talking, Choosing])
def test_only_a_class_that_is_a_plain_stack_is_compiled(monkeypatch, ways, model):
    task = TaskSettings(data="breast-cancer", model=refer(model))
    found = updates(task, [0])
    assert bool(ways) == (model is not Stack)
    monkeypatch.setattr(compiled_model, "as_chain", lambda network: None)
    np.testing.assert_allclose(updates(task, [0]), found, atol=2e-5)


def test_a_convolution_followed_by_view_trains_as_with_reshape():
    class Convolved(nn.Module):
        def __init__(self, method):
            super().__init__()
            self.method, self.first, self.last = method, nn.Conv2d(1, 4, 5), nn.Linear(64, 10)

        def forward(self, x):
            return self.last(getattr(self.first(x), self.method)(len(x), -1))

    models = [refer(lambda method=method: Convolved(method)) for method in ("view", "reshape")]
    found = [updates(TaskSettings(data="digits", model=model), [0]) for model in models]
    np.testing.assert_allclose(*found, atol=1e-4)


def test_a_stack_with_a_hook_is_left_to_torch(ways):
    def hooked():
        module = nn.Sequential(nn.Linear(30, 2))
        module[0].register_forward_hook(lambda layer, inputs, outputs: 0 * outputs)
        return module

    assert not updates(TaskSettings(data="breast-cancer", model=refer(hooked)), [0]).any()


@pytest.mark.parametrize(
    ("middle", "values", "stacked"),
    [
        (nn.Tanh, {"proximal": 0.1}, True),
        (nn.Tanh, {"optimizer": "adam"}, True),
        (nn.Tanh, {"loss": "torch.nn.functional:cross_entropy"}, True),
        (lambda: nn.BatchNorm1d(8), {}, True),
        (lambda: nn.BatchNorm1d(8), {"on_device": ["middle"]}, True),
        (Counter, {}, True),
        (lambda: Counter(replace=True), {}, False),
        (Branching, {}, False),
        (dropout, {}, False),
        (RarelyRandom, {}, None),
    ],
)
def test_a_batch_gives_each_device_what_it_gets_alone(ways, middle, values, stacked):
    task = task_with(middle, local_steps=2, **values)
    model, batch = Coordinator(task, 0).model, Trainer(task, 0, range(4))
    alone = Trainer(task, 0, [2])
    for number in (1, 2):
        together = batch.update(model, number, [3, 2, 0])
        assert stacked is None or number > 1 or ways == {"train_stack" if stacked else "train_one"}
        np.testing.assert_allclose(together[1], alone.update(model, number, [2])[0], atol=2e-4)
        assert np.abs(together[0] - together[1]).max() > 0.01


@pytest.mark.parametrize(("model", "compiled"), [("mlp", True), ("cnn", True), ("cnn", False)])
def test_neither_threads_nor_company_change_a_bit(monkeypatch, threads, model, compiled):
    if not compiled:
        monkeypatch.setattr(compiled_model, "as_chain", lambda network: None)
    monkeypatch.setattr(compiled_model, "_WORTH_A_THREAD", 1)
    monkeypatch.setattr(replicas, "WORTH_A_THREAD_BYTES", 1)
    task, results = TaskSettings(data="digits", model=model, local_steps=2), []
    for count in (1, 3):
        threads(count)
        results.append((updates(task, range(4)), Coordinator(task, 0).evaluate()))
    np.testing.assert_equal(*results)
    np.testing.assert_array_equal(updates(task, [2])[0], results[0][0][2])


def test_minibatches_are_even_and_without_repeats():
    picks = np.array(list(islice(minibatches(5, [0, 7], [10, 40], 8), 2000)))
    assert all(len(set(batch)) == 8 for batch in picks.reshape(-1, 8).tolist())
    for device, size in enumerate([10, 40]):
        shares = np.bincount(picks[:, device].ravel()) / 2000
        np.testing.assert_allclose(shares, np.full(size, 8 / size), atol=0.045)  # five sigma
    firsts = np.array([next(minibatches(key, [0, 1], [40, 40], 1))[:, 0] for key in range(2000)])
    assert abs(np.mean(firsts[:, 0] == firsts[:, 1]) - 1 / 40) < 0.018


def test_a_large_batch_is_cut_into_pieces_with_the_same_gradient(monkeypatch):
    sizes = []

    def watched():
        layer = nn.Tanh()
        layer.register_forward_pre_hook(lambda layer, inputs: sizes.append(len(inputs[0])))
        return layer

    task = task_with(watched, batch_size=100)
    whole = updates(task, [0])
    monkeypatch.setattr(local, "WORKING_BYTES", 10_000)
    sizes.clear()
    np.testing.assert_allclose(updates(task, [0]), whole, atol=1e-5)
    assert 4 < max(sizes) < 50


def test_an_update_depends_on_nothing_that_came_before():
    task = task_with(dropout)
    model = np.frombuffer(Coordinator(task, 0).model.tobytes(), np.float32)
    used = Trainer(task, 0, [1])
    first = used.update(model, 1, [1])
    with torch.no_grad():
        second = used.update(model, 2, [1])
    np.testing.assert_array_equal(Trainer(task, 0, [1]).update(model, 2, [1]), second)
    assert (first != second).any() and (Trainer(task, 1, [1]).update(model, 1, [1]) != first).any()
    assert used.state() == {}


@pytest.mark.parametrize(
    "options", [{}, {"replace": True}, {"every": 5}, {"persistent": False, "dtype": torch.float32}]
)
def test_a_buffer_that_cannot_be_averaged_stays_on_its_device_and_is_named(options):
    task = task_with(lambda: Counter(**options))
    coordinator, devices = Coordinator(task, 0), Trainer(task, 0, range(4))
    devices.update(coordinator.model, 1, range(4))
    for _ in range(2):  # a round that is tried again counts once
        devices.update(coordinator.model, 2, [1])
    assert devices.state() == {f"{i}:middle.seen": 10 if i == 1 else 5 for i in range(4)}
    assert sum("middle.seen" in note for note in coordinator.notes + devices.notes) == 1


def test_a_personal_head_is_never_sent_and_survives_a_resume(train):
    task = task_with(lambda: nn.BatchNorm1d(8), on_device=["head", "*.running_*"])

    def pair():
        return Coordinator(task, 0), Trainer(task, 0, range(4))

    whole, halted, resumed = pair(), pair(), pair()
    assert whole[0].length == 30 * 8 + 8 + 16
    train(task, 6, coordinator=whole[0], trainer=whole[1])
    train(task, 3, coordinator=halted[0], trainer=halted[1])
    for new, old in zip(resumed, halted, strict=True):
        new.restore(safetensors.numpy.load(safetensors.numpy.save(old.state())))
    train(task, 6, coordinator=resumed[0], trainer=resumed[1], first=4)
    np.testing.assert_equal([each.state() for each in resumed], [each.state() for each in whole])
    state = whole[1].state()
    assert (state["0:head.weight"] != state["1:head.weight"]).all()
    assert whole[0].evaluate().accuracy > 0.85
    forgetful = train(task, 6, coordinator=halted[0], first=4)
    assert (forgetful.model != whole[0].model).any()
    with pytest.raises(InputError, match=r"does not fit at 'tail\.weight'"):
        whole[1].restore({"0:tail.weight": np.zeros(3)})
    with pytest.raises(InputError, match='Did you mean "head"'):
        Coordinator(task.model_copy(update={"on_device": ["haed"]}), 0)


def test_global_state_is_left_alone(train):
    def state():
        legacy = np.random.get_state()[1].tolist()  # noqa: NPY002
        return torch.get_rng_state().tolist(), torch.get_num_threads(), random.getstate(), legacy

    before = state()
    train(task_with(dropout, devices=1), 1).evaluate()
    assert state() == before


def test_an_error_in_a_module_is_a_message_with_its_line():
    class Failing(nn.Module):
        def forward(self, x):
            return x * (1 / (len(x) - 32))

    with pytest.raises(AirsumError, match=r"(?s)training task.*len\(x\) - 32.*ZeroDivision"):
        updates(task_with(Failing), range(4))


def test_a_host_with_one_sample_of_its_own_needs_no_other_data(tmp_path):
    shared, own = tmp_path / "server.csv", {2: str(tmp_path / "own.csv")}
    shared.write_text("a,label\n" + "".join(f"{n},{'xy'[n % 2]}\n" for n in range(12)))
    (tmp_path / "own.csv").write_text("label,a\ny,3\n")
    task = TaskSettings(data=str(shared), model=refer(lambda: Net(dropout(), 1)))
    without_schema = Trainer(task, 0, [1, 2], own)
    coordinator = Coordinator(task, 0)
    model, schema = coordinator.model, coordinator.schema
    shared.unlink()
    del coordinator
    device = Trainer(task, 0, [2], own, schema)
    update = device.update(model, 1, [2])
    assert device.samples == {2: 1} and np.isfinite(update).all()
    np.testing.assert_array_equal(without_schema.update(model, 1, [1, 2])[1:], update)
    with pytest.raises(InputError, match=r"server\.csv does not exist"):
        Trainer(task, 0, [2], {}, schema)
    with pytest.raises(InputError, match="the server's model has 3 entries"):
        device.update(model[:3], 1, [2])


def test_a_missing_gpu_is_named():
    with pytest.raises(InputError, match=r"finds \d+ GPUs"):
        Trainer(TaskSettings(data="digits", compute="cuda:99"), 0, [0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_repeats_itself_and_agrees_with_the_cpu(train):
    for task in (task_with(dropout), TaskSettings(data="digits", model="cnn")):
        first, second = (train(task.model_copy(update={"compute": "cuda"}), 3) for _ in range(2))
        assert first.evaluate() == second.evaluate()
        np.testing.assert_equal(first.state(), second.state())
    np.testing.assert_allclose(first.model, train(task, 3).model, atol=2e-3)


FORKED = """
import os, sys
import psutil
from fl_nodes.learning.coordinator import Coordinator
from fl_nodes.learning.settings import TaskSettings
from fl_nodes.learning.trainer import Trainer, preload

tasks = [TaskSettings(name=model, data="digits", model=model) for model in ("cnn", "mlp")]
preload(tasks, 0)
models = [Coordinator(task, 0).model for task in tasks]
if not os.fork():
    for task, model in zip(tasks, models):
        Trainer(task, 0, [0]).update(model, 1, [0])
    print(psutil.Process().memory_full_info().uss, *{"sklearn", "torch._dynamo"} & set(sys.modules))
    sys.stdout.flush()
    os._exit(0)
os.wait()
"""


def test_a_forked_trainer_is_small():
    printed = subprocess.check_output([sys.executable, "-c", FORKED], text=True, timeout=120)
    private_bytes, *heavy_imports = printed.split()
    assert int(private_bytes) < 40e6 and not heavy_imports
