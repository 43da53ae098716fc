"""Plain stacks of dense layers, trained and scored as matrix products without torch.

On a small model, torch spends most of a step outside the arithmetic. Here one compiled loop takes a
device through all its steps while its weights stay in the processor's cache.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsp.arrays import Float, Int
from dsp.threads import on_threads
from fl_nodes.data.dataset import Batch, Shard, stack
from fl_nodes.learning.dense_form import dense_layers
from fl_nodes.learning.network import WORKING_BYTES, Network
from fl_nodes.learning.settings import TaskSettings

_WORTH_A_THREAD = 1 << 22
"""Weights times samples. That is about 0.4 ms of training, and waking a thread takes 0.1 ms."""
_TEST_ROWS = 512


class Dense:
    """A dense stack, with the encoded samples of some shards."""

    def __init__(self, task: TaskSettings, layers: Int, shards: list[Shard], table: Batch) -> None:
        from fl_nodes.learning import dense_kernels

        self._task, self._layers, self._kernels = task, layers, dense_kernels
        labels, targets = shards[0].schema.labels, table.targets.numpy()
        regression = labels.objective == "regression"
        self._data = (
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
        """The updates of devices with these indices, which hold these of the shards."""
        task, model = self._task, np.require(model, np.float32, ("C", "W"))
        devices = np.array([indices, self._firsts[shards], self._sizes[shards]], np.int64).T.copy()
        rule = np.array([rate, task.weight_decay, task.proximal], np.float32)
        updates = np.empty((len(devices), len(model)), np.float32)
        steps = (key, task.local_steps, task.batch_size, rule)

        def work(worker: int, part: slice) -> None:
            self._kernels.train(
                model, self._layers, *self._data, devices[part], *steps, updates[part]
            )

        each = len(model) * task.local_steps * min(task.batch_size, int(self._sizes.max()))
        size = (
            len(devices)
            if each * len(devices) < 2 * _WORTH_A_THREAD
            else _WORTH_A_THREAD // 2 // each + 1
        )
        with _one_blas_thread():
            on_threads(work, [slice(n, n + size) for n in range(0, len(devices), size)], threads)
        return updates

    def score(self, model: Float, threads: int) -> tuple[int, float]:
        """How many samples are classed rightly, and the sum of the losses of all labels."""
        model, rows = np.require(model, np.float32, ("C", "W")), np.arange(len(self._data[0]))

        def work(worker: int, part: Int) -> tuple[int, float]:
            correct, loss = self._kernels.score(model, self._layers, *self._data, self._unit, part)
            return correct, loss

        pieces = [rows[n : n + _TEST_ROWS] for n in range(0, len(rows), _TEST_ROWS)]
        worth = len(model) * len(rows) > 4 * _WORTH_A_THREAD
        with _one_blas_thread():
            correct, losses = zip(*on_threads(work, pieces, threads if worth else 1), strict=True)
        return sum(correct), sum(losses)


def as_dense(task: TaskSettings, network: Network, shards: list[Shard]) -> Dense | None:
    """The fast form of a task, if its model is a dense stack and its loss is the built-in one."""
    labels, layers = network.schema.labels, dense_layers(network)
    single = labels.objective == "classification" and not labels.shape
    if layers is None or task.loss or task.compute != "cpu":
        return None
    if not (labels.objective == "regression" or (single and layers[-1, 1] >= labels.outputs)):
        return None
    count = min(task.batch_size, max(map(len, shards)))
    if 8 * count * layers[:, :2].sum() > WORKING_BYTES or not (table := stack(shards)):
        return None
    return Dense(task, layers, shards, table)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """BLAS's own threads would compete with ours, and their number could change the rounding."""
    counts = [(library, library.get_num_threads()) for library in _blas_libraries()]
    counts = [(library, count) for library, count in counts if count != 1]
    for library, _ in counts:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in counts:
            library.set_num_threads(count)


@cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg.cython_blas  # noqa: F401 (numba multiplies matrices through it)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
