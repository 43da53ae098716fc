"""A task whose model is a plain chain, with its samples, ready for the compiled loops."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from dsp.arrays import Float, Int
from dsp.threads import on_threads
from fl_nodes.data.dataset import Batch, Shard, stack
from fl_nodes.learning.compiled import kernels
from fl_nodes.learning.compiled.form import Chain, as_chain
from fl_nodes.learning.compiled.plan import Plan, make_plan
from fl_nodes.learning.network import WORKING_BYTES, Network
from fl_nodes.learning.settings import TaskSettings

_WORTH_A_THREAD = 1 << 22
"""So many products take about 0.4 ms of training, and waking a thread takes 0.1 ms."""
_TEST_ROWS = 480
_MOST_COPIES = 64
"""A chunk's values, errors and tables take at most about this many times a sample's activations."""


class Compiled:
    """It holds the encoded samples of some shards."""

    def __init__(self, task: TaskSettings, chain: Chain, shards: list[Shard], table: Batch) -> None:
        self._task, self._products = task, chain.products
        self._plan = cache(partial(make_plan, chain))  # a trainer and a scorer each need only one
        labels, targets = shards[0].schema.labels, table.targets.numpy()
        regression = labels.objective == "regression"
        self._data: kernels.Samples = (
            table.inputs[0].numpy().reshape(len(targets), -1),
            np.empty(0, np.int64) if regression else targets,
            targets if regression else np.empty((0, 0), np.float32),
        )
        self._unit = np.resize(np.array(labels.scaling.scale), labels.outputs)
        self._sizes = np.array([len(shard) for shard in shards], np.int64)
        self._firsts = np.cumsum(self._sizes) - self._sizes

    def train(
        self,
        model: Float,
        key: int,
        rate: float,
        indices: Sequence[int],
        shards: Sequence[int],
        threads: int,
    ) -> NDArray[np.float32]:
        """Return the updates of devices with these indices, which hold these of the shards."""
        task, plan = self._task, self._plan(self._task.batch_size)
        packed = _packed(plan, model)
        devices = np.array([indices, self._firsts[shards], self._sizes[shards]], np.int64).T.copy()
        rule = np.array([rate, task.weight_decay, task.proximal], np.float32)
        updates = np.empty((len(devices), len(model)), np.float32)
        steps = (key, task.local_steps, task.batch_size, rule)

        def work(worker: int, part: slice) -> None:
            kernels.train(plan, packed, self._data, devices[part], *steps, updates[part])

        each = self._products * task.local_steps * min(task.batch_size, int(self._sizes.max()))
        size = (
            len(devices)
            if each * len(devices) < 2 * _WORTH_A_THREAD
            else _WORTH_A_THREAD // 2 // each + 1
        )
        on_threads(work, [slice(n, n + size) for n in range(0, len(devices), size)], threads)
        return updates

    def score(self, model: Float, threads: int) -> tuple[int, float]:
        """Return how many samples are classed rightly, and the sum of the losses of all labels."""
        plan, rows = self._plan(_TEST_ROWS), np.arange(len(self._data[0]))
        packed = _packed(plan, model)

        def work(worker: int, part: Int) -> tuple[int, float]:
            return kernels.score(plan, packed, self._data, self._unit, part)

        pieces = [rows[n : n + _TEST_ROWS] for n in range(0, len(rows), _TEST_ROWS)]
        worth = self._products * len(rows) > 4 * _WORTH_A_THREAD
        correct, losses = zip(*on_threads(work, pieces, threads if worth else 1), strict=True)
        return sum(correct), sum(losses)


def _packed(plan: Plan, model: Float) -> NDArray[np.float32]:
    return kernels.pack(plan, np.require(model, np.float32, ("C", "W")))


def as_compiled(task: TaskSettings, network: Network, shards: list[Shard]) -> Compiled | None:
    """Return the fast form of a task, if its model is a plain chain with the built-in loss."""
    labels = network.schema.labels
    single = labels.objective == "classification" and not labels.shape
    if task.loss or task.compute != "cpu" or not (chain := as_chain(network)):
        return None
    outputs = chain.layers[-1].shape[0]
    if not (labels.objective == "regression" or (single and outputs >= labels.outputs)):
        return None
    if _MOST_COPIES * network.behaviour.sample_bytes > WORKING_BYTES or not (
        table := stack(shards)
    ):
        return None
    return Compiled(task, chain, shards, table)
