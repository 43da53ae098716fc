"""These compiled loops take a chunk of samples through a plan's layers, and their errors back."""

import numpy as np

from dsp import simd
from dsp.arrays import Int
from dsp.kernels import Rails, inlined, subroutine
from fl_nodes.learning.compiled import plan as at
from fl_nodes.learning.compiled.plan import LANES, Places, Plan

u64 = np.uint64
_STEPS_AT_ONCE = 256
"""So many rows of a panel stay in the first cache."""


@subroutine
def table(plan: Plan, layer: int, name: int) -> Places:
    return plan.tables[plan.bounds[layer, name, 0] : plan.bounds[layer, name, 1]]


@subroutine
def _add_products(
    left: Rails,
    rows: Places,
    steps: Places,
    right: Rails,
    right_steps: Places,
    panels: Places,
    out: Rails,
    out_rows: Places,
    out_panels: Places,
) -> None:
    """Add ``Σ left[row + step] · right[panel + right_step]`` at ``out_row + out_panel``.

    The second factor and the result are ``LANES`` wide. Six rows at a time fill the registers.
    """
    last = len(rows) - 1
    for done in range(0, len(steps), _STEPS_AT_ONCE):
        some, right_some = steps[done:][:_STEPS_AT_ONCE], right_steps[done:]
        for panel in range(len(panels)):
            for n in range(0, len(rows), 6):
                r0, r1, r2 = rows[n], rows[min(n + 1, last)], rows[min(n + 2, last)]
                r3, r4, r5 = rows[min(n + 3, last)], rows[min(n + 4, last)], rows[min(n + 5, last)]
                s0 = s1 = s2 = s3 = s4 = s5 = simd.half_of_zeros()
                first = panels[panel]
                for k in range(len(some)):
                    pack, step = simd.load_half(right, first + right_some[k]), some[k]
                    s0, s1 = s0 + pack * left[r0 + step], s1 + pack * left[r1 + step]
                    s2, s3 = s2 + pack * left[r2 + step], s3 + pack * left[r3 + step]
                    s4, s5 = s4 + pack * left[r4 + step], s5 + pack * left[r5 + step]
                for row, total in enumerate((s0, s1, s2, s3, s4, s5)):
                    if n + row <= last:
                        place = out_rows[n + row] + out_panels[panel]
                        simd.store(out, place, simd.load_half(out, place) + total)


@inlined
def _rectified(layer: Int, samples: int) -> range:
    """Return where each group of a layer's values begins, if a ReLU follows it."""
    first = layer[at.FIRST_VALUE]
    return range(first, first + layer[at.RELU] * samples * layer[at.SAMPLE_SIZE], LANES)


@subroutine
def forward(plan: Plan, weights: Rails, values: Rails, samples: int) -> None:
    """Fill in every layer's values, for the inputs that ``values`` begins with."""
    for n, layer in enumerate(plan.layers):
        count, taps, groups = (
            samples * layer[at.POSITIONS],
            table(plan, n, at.TAPS),
            table(plan, n, at.GROUPS),
        )
        reads, writes = table(plan, n, at.READS)[:count], table(plan, n, at.WRITES)[:count]
        if layer[at.FIRST_WEIGHT] < 0:
            _pool(values, reads, taps, writes, groups)
        else:
            for group in groups:
                bias = simd.load_half(weights, u64(layer[at.PACKED_BIAS]) + group)
                for place in writes:
                    simd.store(values, place + group, bias)
            rows, panels = table(plan, n, at.ROWS), table(plan, n, at.PANELS)
            _add_products(values, reads, taps, weights, rows, panels, values, writes, groups)
        for place in _rectified(layer, samples):
            value = simd.maximum(simd.half_of_zeros(), simd.load_half(values, place))
            simd.store(values, place, value + 0)  # or LLVM makes a masked store, slow on AMD


@subroutine
def backward(
    plan: Plan, turned: Rails, values: Rails, samples: int, errors: Rails, gradient: Rails
) -> None:
    """Add to the gradient, from the errors of the last layer and the weights that `turn` wrote."""
    for n in range(len(plan.layers) - 1, -1, -1):
        layer, taps, groups = plan.layers[n], table(plan, n, at.TAPS), table(plan, n, at.GROUPS)
        count, first = samples * layer[at.POSITIONS], layer[at.FIRST_VALUE]
        reads, writes = table(plan, n, at.READS)[:count], table(plan, n, at.WRITES)[:count]
        for place in _rectified(layer, samples):
            value, error = simd.load_half(values, place), simd.load_half(errors, place)
            simd.store(errors, place, error - simd.where_equal(value, simd.half_of_zeros(), error))
        if n:
            errors[plan.layers[n - 1, at.FIRST_VALUE] : first] = 0
        if layer[at.FIRST_WEIGHT] < 0:
            if n:
                _unpool(values, reads, taps, writes, groups, errors)
            continue
        rows, panels = table(plan, n, at.ROWS), table(plan, n, at.PANELS)
        _add_products(values, taps, reads, errors, writes, groups, gradient, rows, panels)
        for group in groups[: len(groups) * (layer[at.FIRST_BIAS] >= 0)]:
            total = simd.load_half(gradient, u64(layer[at.PACKED_BIAS]) + group)
            for place in writes:
                total = total + simd.load_half(errors, place + group)
            simd.store(gradient, u64(layer[at.PACKED_BIAS]) + group, total)
        if n:
            channels, blocks = table(plan, n, at.CHANNELS), table(plan, n, at.BLOCKS)
            rows, panels = table(plan, n, at.TURNED_ROWS), table(plan, n, at.TURNED_PANELS)
            _add_products(errors, writes, channels, turned, rows, panels, errors, reads, blocks)


@subroutine
def turn(plan: Plan, weights: Rails, turned: Rails) -> None:
    """Write the weights in panels of input channels, with a row for each output channel."""
    for n in range(1, len(plan.layers)):
        if plan.layers[n, at.FIRST_WEIGHT] < 0:
            continue
        panels, rows = table(plan, n, at.PANELS), table(plan, n, at.BLOCK_ROWS)
        outputs, end = len(table(plan, n, at.CHANNELS)), LANES * len(table(plan, n, at.TAPS))
        for block, first in enumerate(table(plan, n, at.TURNED_PANELS)):
            for panel in range(len(panels)):
                for lane in range(LANES):
                    row = rows[block * LANES + lane]
                    given, place = panels[panel] + row, first + u64(panel * LANES * LANES + lane)
                    for output in range(min(LANES, outputs - panel * LANES) if row < end else 0):
                        turned[place + u64(output * LANES)] = weights[given + u64(output)]


@subroutine
def _pool(values: Rails, reads: Places, taps: Places, writes: Places, groups: Places) -> None:
    for n in range(len(reads)):
        for group in groups:
            top = simd.load_half(values, reads[n] + group)
            for tap in taps:
                top = simd.maximum(top, simd.load_half(values, reads[n] + tap + group))
            simd.store(values, writes[n] + group, top)


@subroutine
def _unpool(
    values: Rails, reads: Places, taps: Places, writes: Places, groups: Places, errors: Rails
) -> None:
    """Hand each error to the first value of its window that is the largest, as torch does."""
    for n in range(len(reads)):
        for group in groups:
            top = simd.load_half(values, writes[n] + group)
            left = simd.load_half(errors, writes[n] + group)
            for tap in taps:
                place = reads[n] + tap + group
                taken = simd.where_equal(simd.load_half(values, place), top, left)
                simd.store(errors, place, simd.load_half(errors, place) + taken)
                left = left - taken
