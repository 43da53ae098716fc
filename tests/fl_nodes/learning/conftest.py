import textwrap

import numpy as np
import pytest

from fl_nodes.learning.coordinator import Coordinator
from fl_nodes.learning.learner import Learner


@pytest.fixture
def plugin(tmp_path):
    """Write a module with a function ``make``, and return its reference."""

    def write(body, name="user"):
        imports = "import torch\nfrom torch import nn\nfrom torch.utils.data import *\n"
        (tmp_path / f"{name}.py").write_text(imports + textwrap.dedent(body))
        return f"{tmp_path}/{name}.py:make"

    return write


@pytest.fixture
def train():
    """FedAvg, with Gaussian error of a given NMSE in place of the air."""

    def run(task, rounds, nmse_db=None, seed=0, coordinator=None, first=1):
        coordinator = coordinator or Coordinator(task, seed)
        learners = [Learner(task, seed, i, schema=coordinator.schema) for i in range(task.devices)]
        for number in range(first, rounds + 1):
            drawn = [learners[index] for index in coordinator.participants(number)]
            updates = [learner.update(coordinator.model, number) for learner in drawn]
            estimate = np.average(updates, axis=0, weights=[learner.samples for learner in drawn])
            if nmse_db is not None:
                noise = np.random.default_rng(number).standard_normal(coordinator.length)
                estimate += noise * estimate.std() * 10 ** (nmse_db / 20)
            coordinator.apply(estimate.astype(np.float32), number)
        return coordinator

    return run
