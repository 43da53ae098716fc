"""These compiled loops train and score a chain of layers, by its plan."""

import math
from typing import Any

import numpy as np

from dsp.arrays import Int
from dsp.kernels import Rails, exact_kernel, subroutine
from fl_nodes.learning.compiled import plan as at
from fl_nodes.learning.compiled.layer_kernels import backward, forward, table, turn
from fl_nodes.learning.compiled.plan import LANES, Plan
from fl_nodes.learning.minibatches import draw

f32, u64 = np.float32, np.uint64
Samples = tuple[Rails, Int, Rails]
"""These are the inputs, and either each sample's class number or its row of regression targets."""


@exact_kernel
def pack(plan: Plan, vector: Rails) -> Rails:
    """Return the model's weights in the plan's panels."""
    packed = _zeros(plan.weights)
    _repack(plan, vector, packed, np.bool_(False))
    return packed


@subroutine
def _repack(plan: Plan, vector: Rails, packed: Rails, back: np.bool_) -> None:
    """Copy the weights from the model's vector into the plan's panels, or ``back``."""
    for n, layer in enumerate(plan.layers):
        rows, panels = table(plan, n, at.TORCH_ROWS), table(plan, n, at.PANELS)
        for channel in range(len(table(plan, n, at.CHANNELS)) * (layer[at.FIRST_WEIGHT] >= 0)):
            own = vector[layer[at.FIRST_WEIGHT] + channel * len(rows) :]
            first = panels[channel // LANES] + u64(channel % LANES)
            for tap, row in enumerate(rows):
                if back:
                    own[u64(tap)] = packed[first + row]
                else:
                    packed[first + row] = own[u64(tap)]
            if layer[at.FIRST_BIAS] >= 0 and back:
                vector[layer[at.FIRST_BIAS] + channel] = packed[layer[at.PACKED_BIAS] + channel]
            elif layer[at.FIRST_BIAS] >= 0:
                packed[layer[at.PACKED_BIAS] + channel] = vector[layer[at.FIRST_BIAS] + channel]


@exact_kernel
def train(
    plan: Plan,
    model: Rails,
    samples: Samples,
    devices: Int,
    key: int,
    steps: int,
    batch_size: int,
    rule: Rails,
    updates: Rails,
) -> None:
    """Run SGD for each device, and write the sum of its gradients into its row of ``updates``.

    Args:
        model: These are the packed weights.
        devices: A row ``(index, first sample, samples)`` for each device.
        rule: The learning rate, the weight decay and the proximal weight.
    """
    inputs, classes, targets = samples
    rate, decay, pull = rule[0], rule[1], -rule[0] * rule[2]
    weights, total, gradient = _zeros(len(model)), _zeros(len(model)), _zeros(len(model))
    values, errors, turned = _zeros(plan.values), _zeros(plan.values), _zeros(plan.turned)
    for n in range(len(devices)):
        index, first, size = devices[n, 0], devices[n, 1], devices[n, 2]
        count, order = min(batch_size, size), np.arange(size)
        for i in range(len(model)):
            weights[i], total[i] = model[i], 0
        for step in range(steps):
            draw(key, index, step, order, count)
            turn(plan, weights, turned)
            for done in range(0, count, plan.chunk):
                rows = order[done : min(done + plan.chunk, count)].copy()
                for i in range(len(rows)):
                    rows[i] += first
                _predict(plan, weights, inputs, rows, values)
                _output_error(plan, values, classes, targets, rows, count, errors)
                backward(plan, turned, values, len(rows), errors, gradient)
            for i in range(len(model)):
                change = gradient[i] + decay * weights[i] + pull * total[i]
                weights[i] -= rate * change
                total[i] += change
                gradient[i] = 0
        _repack(plan, updates[n], total, np.bool_(True))


@exact_kernel
def score(plan: Plan, model: Rails, samples: Samples, unit: Any, rows: Int) -> tuple[int, float]:
    """Return how many of ``rows`` are classed rightly, and the sum of their losses.

    A regression's loss is each squared error in its target's ``unit``.
    """
    inputs, classes, targets = samples
    values, correct, loss = _zeros(plan.values), 0, 0.0
    for done in range(0, len(rows), plan.chunk):
        some = rows[done : done + plan.chunk]
        _predict(plan, model, inputs, some, values)
        for n, row in enumerate(some):
            outputs = _outputs(plan, values, n)
            if not len(classes):
                for i in range(len(outputs)):
                    loss += ((outputs[i] - targets[row, i]) * unit[i]) ** 2
                continue
            best, odds = _largest(outputs), 0.0
            for output in outputs:
                odds += math.exp(output - outputs[best])
            correct += best == classes[row]
            loss += math.log(odds) + (outputs[best] - outputs[classes[row]])
    return correct, loss


@subroutine
def _zeros(count: int) -> Rails:
    """Return zeros that begin on a cache line, so that no group of channels lies across two."""
    spare = np.zeros(count + LANES, f32)
    return spare[-np.int64(spare.ctypes.data) // 4 % LANES :][:count]


@subroutine
def _predict(plan: Plan, weights: Rails, inputs: Rails, rows: Int, values: Rails) -> None:
    runs = plan.runs
    for n, row in enumerate(rows):
        for run in range(len(runs)):
            source, place = u64(runs[run, 0]), u64(n * plan.input_size + runs[run, 1])
            for i in range(runs[run, 2]):
                values[place + u64(i)] = inputs[u64(row), source + u64(i)]
    forward(plan, weights, values, len(rows))


@subroutine
def _outputs(plan: Plan, values: Rails, sample: int) -> Rails:
    last = len(plan.layers) - 1
    first = plan.layers[last, at.FIRST_VALUE] + sample * plan.layers[last, at.SAMPLE_SIZE]
    return values[first : first + len(table(plan, last, at.CHANNELS))]


@subroutine
def _output_error(
    plan: Plan, values: Rails, classes: Int, targets: Rails, rows: Int, count: int, errors: Rails
) -> None:
    """Write the gradient by the outputs of the batch's mean cross-entropy, or half its MSE."""
    for n, row in enumerate(rows):
        outputs, error = _outputs(plan, values, n), _outputs(plan, errors, n)
        if not len(classes):
            for i in range(len(error)):
                error[i] = (outputs[i] - targets[row, i]) / f32(count * len(error))
            continue
        top, odds = outputs[_largest(outputs)], f32(0)
        for i in range(len(error)):
            # Smaller odds would end as subnormal numbers, which slow some processors greatly.
            error[i] = math.exp(f32(-60) if outputs[i] - top < -60 else outputs[i] - top)
            odds += error[i]
        share = f32(1) / (odds * f32(count))
        for i in range(len(error)):
            error[i] *= share
        error[classes[row]] -= f32(1) / f32(count)


@subroutine
def _largest(outputs: Rails) -> int:
    best, top = 0, outputs[0]
    for i in range(1, len(outputs)):
        if outputs[i] > top:
            best, top = i, outputs[i]
    return best
