"""The device side of a task: local training of a batch of devices from the broadcast model.

There are three ways to the same updates. A plain chain of layers runs in a compiled loop. Another
small module runs under ``vmap``, for many devices at once. The rest run one device at a time.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from airsum_support.errors import InputError
from airsum_support.memory import check_fits
from dsp.arrays import Float
from fl_nodes.data.dataset import Batch, Shard, TaskData, load_own_data, stack
from fl_nodes.data.samples import Held
from fl_nodes.data.schema import Schema
from fl_nodes.learning.compiled.model import as_compiled
from fl_nodes.learning.descent import OwnOptimizer
from fl_nodes.learning.isolation import CPU, generator_states, isolated, open_processor, reseed
from fl_nodes.learning.local import Device, Round, train_one, train_stack
from fl_nodes.learning.minibatches import minibatches
from fl_nodes.learning.network import Kept, Network
from fl_nodes.learning.prepare import read_data, shared_data
from fl_nodes.learning.replicas import Replicas, users_code
from fl_nodes.learning.settings import OPTIMIZERS, TaskSettings
from fl_nodes.learning.streams import stream_key

_STACK_BYTES = 1 << 23
"""What a stack of devices works on should stay in the processor's cache."""
_SMALLEST_STACK = 3
"""``vmap`` costs about as much as two steps of a small module, whatever it is given."""
_CONVOLUTIONS = (nn.modules.conv._ConvNd, nn.RNNBase)
"""On a CPU, ``vmap`` makes these slower than a loop does."""

_preloaded: list[TaskData] = []


def preload(tasks: Iterable[TaskSettings], seed: int) -> None:
    """Load in a parent what its forked trainers then share. It leaves torch on one thread.

    No thread pool and no CUDA context is started, since neither survives a fork.
    """
    torch.set_num_threads(1)
    _preloaded.clear()
    next(minibatches(0, [0], [1], 1))
    for task in tasks:
        _preloaded.append(data := read_data(task, seed))
        network = Network(task, seed, data.test)
        if task.optimizer not in OPTIMIZERS:
            OwnOptimizer(task.optimizer).make([network.tensor(n) for n in network.trained], 1.0)
        elif compiled := as_compiled(
            task.model_copy(update={"local_steps": 1}), network, [data.test]
        ):
            compiled.train(network.vector(), 0, 0.0, [0], [0], 1)  # which loads its loops


class Trainer:
    """It serves some devices of one task, on as many threads as torch is set to use.

    A device's update depends only on the seed, the task, the device, the round, the model and what
    the device has kept. Under ``vmap``, the other devices of a batch may change its rounding.

    Args:
        task: The task, as this host's experiment file has it.
        seed: The experiment's seed.
        indices: Which of the task's devices these are, from 0.
        own_data: By index, a source that only this host holds, in any form that ``task.data``
            takes. All its training samples are used, instead of a shard of ``task.data``.
        schema: The server's ``Coordinator.schema``. With it, ``task.data`` is opened only for
            devices that have no data of their own.

    Attributes:
        samples: By index, how many training samples each device has.
        notes: What the user should be told. Training may add to them.
    """

    def __init__(
        self,
        task: TaskSettings,
        seed: int,
        indices: Sequence[int],
        own_data: Mapping[int, str] | None = None,
        schema: Schema | None = None,
    ) -> None:
        self._task, self._seed = task, seed
        self._processor = open_processor(task.compute)
        self._shards = _shards(task, seed, indices, own_data or {}, schema)
        self._position = {index: n for n, index in enumerate(self._shards)}
        shards = list(self._shards.values())
        self._network = network = Network(task, seed, shards[0])
        self.samples: dict[int, int] = {index: len(shard) for index, shard in self._shards.items()}
        self.length: int = network.length
        self.notes: list[str] = [
            f"{source}: {note}"
            for index, source in (own_data or {}).items()
            if index in self._shards
            for note in self._shards[index].samples.notes
        ]
        if (needed_bytes := 4 * self.length * len(shards)) > _STACK_BYTES:
            what = f"training {len(shards):,} devices of task {task.name!r}"
            check_fits(needed_bytes, what, "Use fewer devices or a smaller model.")
        self._compiled = as_compiled(task, network, shards) if task.optimizer == "sgd" else None
        self._optimizer = None if task.optimizer in OPTIMIZERS else OwnOptimizer(task.optimizer)
        network.module.to(self._processor)
        self._replicas = Replicas(network)
        self._kept: dict[int, Kept] = {}
        self._before: dict[int, tuple[int, Kept]] = {}
        self._told = {*network.personal, *network.unshared}

    def update(self, model: Float, round: int, indices: Sequence[int]) -> NDArray[np.float32]:
        """Train from ``model``, and return (before − after)/η in a row for each of ``indices``.

        Rounds count from 1. A round that is asked for again starts from the state before it.
        """
        task, threads = self._task, torch.get_num_threads()
        if model.shape != (self.length,):
            raise InputError(
                f"task {task.name!r}: the server's model has {model.size:,} entries, "
                f"and this host's has {self.length:,}"
            )
        if not len(indices):
            return np.empty((0, self.length), np.float32)
        key, rate = stream_key(self._seed, task.name, "train", round), task.rate(round)
        if self._compiled:
            shards = [self._position[index] for index in indices]
            return self._compiled.train(model, key, rate, indices, shards, threads)
        for index in indices:
            if self._before.get(index, (0,))[0] != round:
                self._before[index] = round, self._kept.get(index, {})
        updates = np.empty((len(indices), self.length), np.float32)
        rows = zip(indices, updates, strict=True)
        devices = [Device(i, self._shards[i], self._before[i][1], row) for i, row in rows]
        common = Round(task, model, rate, key, self._processor, self._optimizer)
        with isolated(key, self._processor), users_code(f"training task {task.name!r}"):
            trained = self._together(common, devices, threads) or self._in_turn(common, devices)
        for index in indices:
            self._keep(index, trained[index])
        return updates

    def state(self) -> dict[str, NDArray[Any]]:
        """What stays on the devices, under ``index:name``. It is empty when nothing does."""
        return {f"{i}:{name}": a for i, kept in self._kept.items() for name, a in kept.items()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Continue from ``state()``. Entries of devices that others serve are passed over."""
        kept: dict[int, Kept] = defaultdict(dict)
        for key, array in state.items():
            index, _, name = key.partition(":")
            if index.isdecimal() and int(index) in self._shards:
                kept[int(index)][name] = np.array(array)
        for each in kept.values():
            if misfit := self._network.check_kept(each):
                raise InputError(
                    f"the stored state of task {self._task.name!r} does not fit at {misfit!r}: "
                    "its model has changed"
                )
        self._kept, self._before = dict(kept), {}

    def _in_turn(self, round: Round, devices: list[Device]) -> dict[int, Kept]:
        """Train each device with the global generators seeded for it alone."""
        trained = {}
        for device in devices:
            reseed(stream_key(round.key, self._task.name, "draws", device.index), self._processor)
            trained[device.index] = train_one(round, self._network, device)
        return trained

    def _together(self, round: Round, devices: list[Device], threads: int) -> dict[int, Kept]:
        """Train in stacks or on threads. The result is empty where that could change it."""
        held = all(isinstance(device.shard.samples.inputs, Held) for device in devices)
        if len(devices) < 2 or self._network.behaviour.draws or not held or self._processor != CPU:
            return {}
        untouched = generator_states()
        trained: dict[int, Kept] = {}
        for group in self._stacks(devices):
            trained |= self._stacked(round, group)
        rest = [device for device in devices if device.index not in trained]
        results = self._replicas.map(
            lambda network, device: train_one(round, network, device),
            rest,
            threads,
            self._step_bytes(max(len(device.shard) for device in devices)),
        )
        trained |= {device.index: result for device, result in zip(rest, results, strict=True)}
        return trained if generator_states() == untouched else {}

    def _stacks(self, devices: list[Device]) -> list[list[Device]]:
        """Groups of devices that have one batch size, and that are worth ``vmap``."""
        network = self._network
        slow = any(isinstance(layer, _CONVOLUTIONS) for layer in network.module.modules())
        if slow or self._optimizer or network.behaviour.changed_attributes:
            return []
        alike = defaultdict(list)
        for device in devices:
            alike[min(len(device.shard), self._task.batch_size), len(device.shard) == 1].append(
                device
            )
        stacks = []
        for (count, _), group in alike.items():
            parts = -(-len(group) * self._step_bytes(count) // _STACK_BYTES)
            stacks += [group[n::parts] for n in range(min(parts, len(group)))]
        return [group for group in stacks if len(group) >= _SMALLEST_STACK]

    def _stacked(self, round: Round, group: list[Device]) -> dict[int, Kept]:
        """The devices' results, or none if torch cannot run this module under ``vmap``."""
        if not self._table:
            return {}
        starts = np.cumsum([0, *self.samples.values()])
        firsts = [int(starts[self._position[device.index]]) for device in group]
        try:
            # torch warns where it has no batched form of an operation, and would loop slowly.
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "There is a performance drop")
                results = train_stack(round, self._network, group, self._table, firsts)
        except Exception:  # an error of the module's own comes again in the loop
            return {}
        return {device.index: result for device, result in zip(group, results, strict=True)}

    @cached_property
    def _table(self) -> Batch | None:
        return stack(list(self._shards.values()))

    def _step_bytes(self, samples: int) -> int:
        count = min(samples, self._task.batch_size)
        return 12 * self.length + 2 * count * self._network.behaviour.sample_bytes

    def _keep(self, index: int, kept: Kept) -> None:
        self._kept[index] = kept
        for name in kept.keys() - self._told:
            self._told.add(name)
            self.notes.append(f"training changes the buffer {name!r}, so each device keeps its own")


def _shards(
    task: TaskSettings,
    seed: int,
    indices: Sequence[int],
    own_data: Mapping[int, str],
    schema: Schema | None,
) -> dict[int, Shard]:
    for index in indices:
        if not 0 <= index < task.devices:
            raise InputError(f"task {task.name!r} has devices 0 to {task.devices - 1}, not {index}")
    shards = {}
    if not schema or not set(indices) <= own_data.keys():
        data = shared_data(task, seed, schema)
        schema, shards = data.schema, dict(enumerate(data.shards))
    for index in own_data.keys() & indices:
        shards[index] = load_own_data(task.with_data(own_data[index]), seed, index, schema)
    return {index: shards[index] for index in indices}
