"""The compiled loops against torch, on chains of every shape that they take."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from airsum_support.plugins import refer
from fl_nodes.learning.compiled import model as compiled_model
from fl_nodes.learning.coordinator import Coordinator
from fl_nodes.learning.settings import TaskSettings
from fl_nodes.learning.trainer import Trainer


@pytest.fixture
def images(tmp_path):
    def write(*shape, blank=0.0):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(260, *shape)) * (rng.random((260, *shape)) >= blank)
        np.savez(tmp_path / "images.npz", x=x, y=np.arange(260) % 3)
        return str(tmp_path / "images.npz")

    return write


@pytest.fixture
def agrees_with_torch(monkeypatch):
    """Check a task's updates and score against torch's, and return whether it was compiled."""

    def results(task):
        coordinator, trainer = Coordinator(task, 0), Trainer(task, 0, range(2))
        updates = trainer.update(coordinator.model, 1, range(2))
        return updates, coordinator.evaluate(), trainer._compiled is not None

    def check(data, model, **values):
        model = model if isinstance(model, str) else refer(model)
        task = TaskSettings(data=data, model=model, devices=2, local_steps=2, **values)
        updates, score, compiled = results(task)
        with monkeypatch.context() as patch:
            patch.setattr(compiled_model, "as_chain", lambda network: None)
            wanted, wanted_score, _ = results(task)
        # Rounding may put one value of many on the other side of a ReLU.
        assert np.linalg.norm(updates - wanted) <= 3e-3 * np.linalg.norm(wanted)
        assert np.quantile(np.abs(updates - wanted), 0.5) <= 1e-5
        assert score.loss == pytest.approx(wanted_score.loss, rel=1e-5)
        assert score.accuracy == pytest.approx(wanted_score.accuracy, abs=0.02)
        return compiled

    return check


def random_chain(seed, shape):
    rng, layers, x = np.random.default_rng(seed), [], torch.zeros(1, *shape)

    def pair(low, high):
        return tuple(rng.integers(low, high + 1, size=2).tolist())

    while len(layers) < 5 and min(x.shape[2:]) >= 5:
        if rng.random() < 0.3:
            layer = nn.MaxPool2d(pair(1, 3), pair(1, 2), dilation=pair(1, 2))
        else:
            channels, bias = int(rng.choice([1, 5, 16, 17, 40])), bool(rng.random() < 0.7)
            sizes = pair(1, 3), pair(1, 2), pair(0, 2), pair(1, 2)
            layer = nn.Conv2d(x.shape[1], channels, *sizes, bias=bias)
        layers += [layer, nn.ReLU()][: rng.integers(1, 3)]
        x = layer(x)
    dense = nn.Linear(x.numel(), 19), nn.ReLU(), nn.Linear(19, 3)
    return nn.Sequential(*layers, nn.Flatten(), *dense)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_chain_trains_and_scores_as_in_torch(images, agrees_with_torch, seed):
    shape, batch_size = ([1, 3, 18][seed % 3], 11, 13), [1, 7, 32, 100][seed % 4]
    model = lambda: random_chain(seed, shape)  # noqa: E731
    assert agrees_with_torch(images(*shape), model, batch_size=batch_size, learning_rate=0.01)


@pytest.mark.parametrize("shape", [(30,), (64,), (9, 7), (2, 9, 7), (9, 7, 3)])
def test_the_built_in_cnn_is_compiled_for_rows_and_for_channels_first_or_last(
    images, agrees_with_torch, shape
):
    assert agrees_with_torch(images(*shape), "cnn", proximal=0.1, weight_decay=0.01)


class LeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 6, 3, padding="same"), nn.Conv2d(6, 20, 3)
        self.last = nn.Linear(80, 3)

    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.first(x)), 2)
        x = functional.relu(functional.max_pool2d(self.second(x), 2))
        return self.last(x.view(-1, 80))


def test_a_class_with_pooling_is_compiled_and_breaks_ties_as_torch_does(images, agrees_with_torch):
    assert agrees_with_torch(images(1, 12, 12, blank=0.95), LeNet)


def ending_in_dense(*layers):
    return lambda: nn.Sequential(*(make() for make in layers), nn.Flatten(), nn.LazyLinear(3))


@pytest.mark.parametrize(
    "model",
    [
        ending_in_dense(lambda: nn.Conv2d(2, 4, 3, groups=2)),
        ending_in_dense(lambda: nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect")),
        ending_in_dense(lambda: nn.Conv2d(2, 4, 2, padding="same")),
        ending_in_dense(lambda: nn.MaxPool2d(3, padding=1)),
        ending_in_dense(lambda: nn.MaxPool2d(4, ceil_mode=True)),
        ending_in_dense(lambda: nn.Linear(6, 5)),
        ending_in_dense(nn.ReLU),
        ending_in_dense(lambda: nn.Conv2d(2, 4, 3).requires_grad_(False)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_what_the_loops_cannot_do_exactly_is_left_to_torch(images, agrees_with_torch, model):
    assert not agrees_with_torch(images(2, 6, 6), model)


def test_a_lazy_layer_is_no_obstacle(images, agrees_with_torch):
    assert agrees_with_torch(images(2, 6, 6), ending_in_dense(lambda: nn.Conv2d(2, 4, 3)))


def test_a_diverged_model_gives_no_finite_update_or_loss(images):
    task = TaskSettings(data=images(1, 12, 12), model=refer(LeNet), devices=2)
    coordinator = Coordinator(task, 0)
    coordinator.model[0] = np.nan
    assert coordinator.evaluate().loss == np.inf
    assert not np.isfinite(Trainer(task, 0, [0]).update(coordinator.model, 1, [0])).all()
