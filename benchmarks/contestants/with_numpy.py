"""Careful numpy: complex64, its fastest generator, cache-sized chunks, and a thread per core."""

import os
from concurrent.futures import ThreadPoolExecutor

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the chunks are the threads' work

import numpy as np
import work
from work import Array

POOL = ThreadPoolExecutor(work.CORES)
CHUNK = 2000


def noise(seed: int, var: float, *shape: int) -> Array:
    rails = np.random.Generator(np.random.SFC64(seed)).standard_normal((*shape, 2), np.float32)
    if var != 2:
        rails *= (var / 2) ** 0.5
    return rails.view(np.complex64)[..., 0]


def channel(taps: int, folded: bool) -> tuple[float, float]:
    sent, paths, combiner = work.channel_inputs(taps)

    def receive() -> Array:
        matrix = np.concatenate(list(combiner @ paths if folded else paths), axis=1)
        padded = np.pad(sent, ((0, 0), (taps - 1, 0))) if taps > 1 else sent

        def chunk(at: int) -> Array:
            delayed = [padded[:, at + taps - 1 - tap :][:, :CHUNK] for tap in range(taps)]
            samples = matrix @ (np.concatenate(delayed) if taps > 1 else delayed[0])
            samples += noise(at, work.NOISE_VAR, *samples.shape)
            return samples if folded else combiner @ samples

        return np.concatenate(list(POOL.map(chunk, range(0, work.SAMPLES, CHUNK))), axis=1)

    seconds, chains = work.timed(receive, 9)
    return seconds, work.noise_in(chains, taps)


def study() -> tuple[float, float]:
    tasks, step = np.arange(work.TASKS), 2 * np.pi / 2**work.BITS
    mean = np.sinc(2.0**-work.BITS) * np.sqrt(np.pi * work.ELEMENTS / (4 * work.DEVICES))

    def draw(seed: int) -> float:
        h = noise(seed, 2, work.TASKS, work.ELEMENTS, work.TASKS, work.DEVICES)
        phases = np.rint(np.angle(h[tasks, :, tasks].sum(axis=-1)) / step) * step
        weights = np.exp(-1j * phases).astype(np.complex64)[:, None]
        gains = (weights @ h.reshape(work.TASKS, work.ELEMENTS, -1))[:, 0].real
        wanted = np.repeat(np.eye(work.TASKS), work.DEVICES, axis=1)
        return float(np.sum((gains / (mean * (2 * work.ELEMENTS) ** 0.5) - wanted) ** 2))

    seconds, error = work.timed(lambda: sum(POOL.map(draw, range(work.DRAWS))), 3)
    return seconds, error / (work.DRAWS * work.TASKS * work.DEVICES)


work.answer(channel=channel, study=study)
