"""The work that every contestant does, and how it reports. It needs numpy alone."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
CORES = len(os.sched_getaffinity(0))
TRANSMITTERS, ANTENNAS, CHAINS, SAMPLES, NOISE_VAR = 16, 64, 4, 100_000, 0.01
TASKS, DEVICES, ELEMENTS, BITS, DRAWS = 4, 25, 256, 3, 2000
CLIENTS, PARAMETERS, ROUNDS = 8, 1_000_000, 20


def gaussian(rng: np.random.Generator, *shape: int) -> Array:
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * 0.5**0.5


def channel_inputs(taps: int) -> tuple[Array, Array, Array]:
    """What is sent, the channel ``(taps, antennas, transmitters)``, and the combiner's matrix."""
    rng, elements = np.random.default_rng(0), ANTENNAS // CHAINS
    phases = np.exp(2j * np.pi * rng.integers(8, size=ANTENNAS) / 8) / elements**0.5
    combiner = (np.repeat(np.eye(CHAINS), elements, axis=1) * phases).astype(np.complex64)
    channel = gaussian(rng, taps, ANTENNAS, TRANSMITTERS) * taps**-0.5
    return gaussian(rng, TRANSMITTERS, SAMPLES), channel, combiner


def noise_in(chains: Array, taps: int) -> float:
    """The power left when the exact, noiseless result is taken away. It should be NOISE_VAR."""
    sent, channel, combiner = channel_inputs(taps)
    rest = chains.astype(np.complex128)
    for tap in range(taps):
        rest[:, tap:] -= combiner @ channel[tap] @ sent[:, : SAMPLES - tap]
    return float(np.mean(np.abs(rest) ** 2))


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The median time, after one call to warm up, and the last result."""
    result, times = work(), []
    for _ in range(repeats):
        started_s = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started_s)
    return float(np.median(times)), result


def answer(**jobs: Callable[..., tuple[float, float]]) -> None:
    """Do the job that the command line names, and print its time and its figure to compare."""
    seconds, figure = jobs[sys.argv[1]](*map(json.loads, sys.argv[2:]))
    print(json.dumps({"seconds": seconds, "figure": figure}))
