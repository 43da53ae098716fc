"""Independent random streams, so that no draw depends on what was drawn before it."""

import hashlib

import numpy as np


def stream(seed: int, task: str, purpose: str, *counters: int) -> np.random.Generator:
    key = repr((int(seed), task, purpose, *map(int, counters))).encode()
    return np.random.default_rng(int.from_bytes(hashlib.sha256(key).digest(), "big"))
