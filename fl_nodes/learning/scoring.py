"""A model's score on the held-out samples."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dsp.arrays import Float
from fl_nodes.data.dataset import Batch, Shard, stack
from fl_nodes.data.schema import Labels
from fl_nodes.learning.compiled.model import as_compiled
from fl_nodes.learning.isolation import CPU, generator_states, isolated, open_processor
from fl_nodes.learning.network import WORKING_BYTES, Kept, Network
from fl_nodes.learning.objective import (
    arrange,
    as_float,
    as_logits,
    decide,
    in_own_unit,
    load_judge,
    mean_loss,
    prediction,
    scored,
)
from fl_nodes.learning.replicas import Replicas, users_code
from fl_nodes.learning.settings import TaskSettings
from fl_nodes.learning.streams import stream_key

_PIECE_BYTES = 3 << 20
"""The activations of one piece of the test set should stay in the processor's cache."""


@dataclass(frozen=True)
class Score:
    accuracy: float | None
    """The share of the labels that are right. It is ``None`` for regression."""
    loss: float
    """Mean cross-entropy in nats, mean squared error in the labels' unit, or the task's loss."""
    metric: float | None = None
    """The value of the task's own ``metric``, if it has one."""


@dataclass(frozen=True)
class _Piece:
    """Sums over one piece of the test set."""

    labels: int
    correct: int
    loss: float
    judged: tuple[torch.Tensor, torch.Tensor] | float | None
    """The outputs and targets for the metric, or its value if the test set is too large."""


class Scorer:
    """It scores vectors of one network. Nothing is opened on a GPU before the first score."""

    def __init__(self, task: TaskSettings, seed: int, network: Network, test: Shard) -> None:
        self._task, self._network, self._test = task, network, test
        self._key, self._labels = stream_key(seed, task.name, "test"), test.schema.labels
        self._compiled = None if task.metric else as_compiled(task, network, [test])
        self._table = None if self._compiled else stack([test])
        self._replicas, self._metric, self._at_once = Replicas(network), None, True
        if task.metric:
            with isolated(self._key), torch.no_grad():
                network.set_training(False)
                batch = test.batch(np.arange(4) % len(test))
                outputs, targets = self._for_metric(network.forward(batch.inputs), batch.targets)
                self._metric = load_judge("metric", task.metric, self._labels, outputs, targets)
            self._at_once = outputs.nbytes // 4 * len(test) <= 2 * WORKING_BYTES

    def score(self, model: Float, kept: Kept) -> Score:
        """A diverged model's loss may be infinite."""
        labels, threads, metric = self._labels, torch.get_num_threads(), None
        if self._compiled:
            correct, loss = self._compiled.score(model, threads)
            count = len(self._test) * (labels.outputs if labels.objective == "regression" else 1)
        else:
            processor = open_processor(self._task.compute)
            with isolated(self._key, processor), users_code(f"testing task {self._task.name!r}"):
                pieces = self._pieces(model, kept, processor, threads)
                metric = self._judge(pieces) if self._metric else None
            count, correct = sum(p.labels for p in pieces), sum(p.correct for p in pieces)
            loss = sum(piece.loss for piece in pieces)
        if labels.is_complex and not self._task.loss:
            loss *= 2  # a complex error has two real ones
        count, counted = max(count, 1), labels.objective != "regression" and self._network.fits
        loss = math.inf if math.isnan(loss) else loss / count
        return Score(correct / count if counted else None, loss, metric)

    def _pieces(
        self, model: Float, kept: Kept, processor: torch.device, threads: int
    ) -> list[_Piece]:
        sample_bytes = self._network.behaviour.sample_bytes + 16 * self._labels.width
        rows = np.arange(len(self._test))
        parts = np.array_split(rows, math.ceil(len(rows) / max(_PIECE_BYTES // sample_bytes, 8)))
        ready: set[Network] = set()

        def work(network: Network, picks: Any) -> _Piece:
            if network not in ready:
                ready.add(network)
                network.module.to(processor)
                network.load(model, kept)
                network.set_training(False)
            table, span = self._table, slice(picks[0], picks[-1] + 1)
            batch = table.rows(span) if table else self._test.batch(picks)
            # A module may change its input in place.
            inputs = [each.to(processor, copy=True) for each in batch.inputs]
            with torch.no_grad():
                return self._piece(
                    network, Batch(tuple(inputs), batch.targets.to(processor, copy=True))
                )

        if threads > 1 and len(parts) > 1 and self._table and processor == CPU:
            with isolated(self._key):
                untouched = generator_states()
                pieces = self._replicas.map(work, parts, threads, len(parts[0]) * sample_bytes)
                if generator_states() == untouched:  # or else the order of the draws mattered
                    return pieces
            ready.clear()
        return [work(self._network, picks) for picks in parts]

    def _piece(self, network: Network, batch: Batch) -> _Piece:
        labels, targets = self._labels, batch.targets
        outputs, count, correct = network.forward(batch.inputs), scored(labels, targets), 0
        if network.fits:
            squashed = network.gives_probabilities and network.own_loss
            arranged = arrange(labels, as_logits(outputs) if squashed else outputs, len(targets))
            if labels.objective != "regression":
                correct = int((decide(labels, arranged) == targets).sum())
        loss = (
            network.loss(outputs, targets)
            if network.own_loss
            else _test_loss(labels, arranged, targets)
        )
        judged: Any = self._for_metric(outputs, targets) if self._metric else None
        if self._metric and not self._at_once:
            judged = as_float(self._metric(*judged))
        return _Piece(count, correct, float(loss) * count if count else 0.0, judged)

    def _for_metric(self, outputs: Any, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        values, labels, samples = prediction(outputs), self._labels, len(targets)
        if labels.objective == "regression" and self._network.fits:
            values, targets = (in_own_unit(labels, each, samples) for each in (values, targets))
        return values.cpu(), targets.cpu()

    def _judge(self, pieces: list[_Piece]) -> float:
        judged: list[Any] = [piece.judged for piece in pieces]
        if self._metric and self._at_once:
            outputs, targets = map(torch.cat, zip(*judged, strict=True))
            return as_float(self._metric(outputs, targets))
        return float(np.average(judged, weights=[piece.labels for piece in pieces]))


def _test_loss(labels: Labels, arranged: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    if labels.objective != "regression":
        return mean_loss(labels, arranged.double(), targets)
    unit = torch.tensor(labels.scaling.scale, dtype=torch.float64, device=targets.device)
    return ((arranged.double() - targets) * unit).square().mean()
