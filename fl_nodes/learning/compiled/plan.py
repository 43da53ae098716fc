"""Lay a chain out in memory, as tables of places that one kind of product can follow.

A convolution, its gradient by the weights and its gradient by the input are all sums of products
whose factors lie at ``row + step``. Only the tables differ, so no patch is ever copied.

The values of a few samples lie in one array, layer after layer. Each image has its channels last,
filled up to a multiple of ``LANES``, and a border of zeros that is the next layer's padding. Errors
lie in a second array of the same layout. Weights lie in panels of ``LANES`` output channels, with a
row in each panel for every tap of the window.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsp.arrays import Int
from dsp.simd import WIDTH
from fl_nodes.learning.compiled.form import Chain, Layer, Shape

Places = NDArray[np.uint64]
LANES = WIDTH // 2
_CHUNK_ENTRIES, _FEWEST_SAMPLES, _MOST_SAMPLES = 1 << 18, 6, 96
"""The values of one chunk of samples should stay in the cache, unless the weights cannot."""

# These are the columns of ``Plan.layers``.
POSITIONS, FIRST_VALUE, SAMPLE_SIZE, RELU, FIRST_WEIGHT, FIRST_BIAS, PACKED_BIAS = range(7)
# These are the tables of each layer, which `_tables` describes.
READS, WRITES, TAPS, GROUPS, CHANNELS, ROWS, PANELS, TORCH_ROWS = range(8)
BLOCKS, BLOCK_ROWS, TURNED_ROWS, TURNED_PANELS = range(8, 12)


class Plan(NamedTuple):
    """This is all that the kernels know of a chain.

    Attributes:
        layers: Each layer has a row. A first weight or bias is −1 where there is none.
        tables: ``bounds[layer, table]`` gives the start and the end of each table in it.
        runs: A sample is copied in by these rows of its place, the values' place and a length.
        chunk: The values hold this many samples, whose inputs have ``input_size`` entries each.
        values, weights, turned: These are the lengths of the working arrays.
    """

    layers: Int
    tables: Places
    bounds: Int
    runs: Int
    chunk: int
    input_size: int
    values: int
    weights: int
    turned: int


class _Image(NamedTuple):
    """Pixel ``(c, y, x)`` of a sample lies at ``origin + (c, y, x) · strides`` in its ``size``."""

    shape: Shape
    strides: Shape
    origin: int
    size: int

    def places(self, *axes: Any) -> Int:
        """Return the offsets of a grid of channels, rows and columns, in that order."""
        grids = np.meshgrid(*axes, indexing="ij")
        return np.ravel(sum(g * stride for g, stride in zip(grids, self.strides, strict=True)))


def _image(shape: Shape, reader: Layer | None, channels_last: bool) -> _Image:
    above, beside = reader.padding if reader else (0, 0)
    channels, height, width = shape[0], shape[1] + 2 * above, shape[2] + 2 * beside
    if channels_last:
        channels = -(-channels // LANES) * LANES
    strides = (1, width * channels, channels) if channels_last else (height * width, width, 1)
    # With an odd count of cache lines each, samples do not all compete for the same cache sets.
    size = (-(-channels * height * width // LANES) | 1) * LANES
    return _Image(shape, strides, above * strides[1] + beside * strides[2], size)


def make_plan(chain: Chain, most_samples: int) -> Plan:
    """Return the plan for batches of up to so many samples. Larger ones only take more chunks."""
    layers, (channels, height, width) = chain.layers, chain.entries.shape
    # Pooling reads whole groups of channels. Any other first layer takes a sample as it comes.
    images = [_image((channels, height, width), layers[0], layers[0].weights is None)]
    for layer, reader in zip(layers, [*layers[1:], None], strict=True):
        images.append(_image(layer.shape, reader, True))
    sizes = [image.size for image in images]
    chunk = max(max(_CHUNK_ENTRIES, sum(chain.weight_counts)) // sum(sizes), _FEWEST_SAMPLES)
    chunk = min(chunk, _MOST_SAMPLES, most_samples)
    firsts = (chunk * np.cumsum([0, *sizes])).tolist()
    rows, tables, packed, turned = [], [], 0, 0
    for n, layer in enumerate(layers):
        samples = (
            firsts[n] + sizes[n] * np.arange(chunk),
            firsts[n + 1] + sizes[n + 1] * np.arange(chunk),
        )
        own = _tables(layer, images[n], images[n + 1], *samples, packed, turned)
        tables += [own[name] for name in sorted(own)]
        lanes = LANES * len(own[GROUPS]) * (layer.weights is not None)
        packed += lanes * len(own[TAPS])
        starts = [-1 if start is None else start for start in (layer.weights, layer.bias)]
        positions = layer.shape[1] * layer.shape[2]
        rows.append([positions, firsts[n + 1], sizes[n + 1], layer.relu, *starts, packed])
        packed += lanes
        turned += bool(n and lanes) * len(own[BLOCK_ROWS]) * layer.shape[0]
    ends = np.cumsum(list(map(len, tables)))
    bounds = np.column_stack([np.r_[0, ends[:-1]], ends]).reshape(len(layers), -1, 2)
    return Plan(
        np.array(rows, np.int64),
        np.concatenate(tables).astype(np.uint64),
        bounds.astype(np.int64),
        _runs(chain.entries, images[0]),
        *(chunk, sizes[0], firsts[-1], packed, turned),
    )


def _tables(
    layer: Layer,
    before: _Image,
    after: _Image,
    inputs: Int,
    outputs: Int,
    packed: int,
    turned: int,
) -> dict[int, Int]:
    """Return a layer's tables, given where its samples, weights and turned weights begin."""
    (outs, height, width), ins = layer.shape, before.shape[0]
    down, across = (np.arange(n) * d for n, d in zip(layer.window, layer.dilation, strict=True))
    corners = np.arange(height) * layer.stride[0], np.arange(width) * layer.stride[1]
    pixels = after.origin + after.places([0], range(height), range(width))
    taps = before.places(range(1 if layer.weights is None else ins), down, across)
    rows, groups = LANES * np.argsort(np.argsort(taps)), np.arange(0, outs, LANES)
    blocks = before.places(range(0, ins, LANES), down, across)
    by_channel = np.full((-(-ins // LANES) * LANES, len(down) * len(across)), LANES * len(taps))
    by_channel.flat[: len(rows)] = rows
    return {
        # Each window of each sample begins here, and its output pixel lies here.
        READS: np.add.outer(inputs, before.places([0], *corners)).ravel(),
        WRITES: np.add.outer(outputs, pixels).ravel(),
        # These lead from a window's start to its values, and from a pixel to its channels.
        TAPS: np.sort(taps),
        GROUPS: groups,
        CHANNELS: np.arange(outs),
        # The weights have these rows in these panels. The last lists the rows in torch's order.
        ROWS: np.sort(rows),
        PANELS: packed + groups * len(taps),
        TORCH_ROWS: rows,
        # A block is a group of input channels at one pixel of the window. Each of its lanes has a
        # row of weights, or else the row past the last. The turned weights have a panel for each.
        BLOCKS: blocks,
        BLOCK_ROWS: by_channel.reshape(-1, LANES, by_channel.shape[1]).swapaxes(1, 2).ravel(),
        TURNED_ROWS: LANES * np.arange(outs),
        TURNED_PANELS: turned + LANES * outs * np.arange(len(blocks)),
    }


def _runs(entries: Int, image: _Image) -> Int:
    places = image.origin + image.places(*map(np.arange, image.shape))
    sources = entries.ravel()
    starts = np.flatnonzero(np.r_[True, (np.diff(sources) != 1) | (np.diff(places) != 1)])
    return np.column_stack([sources[starts], places[starts], np.diff(starts, append=len(places))])
