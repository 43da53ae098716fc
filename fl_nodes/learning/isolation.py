"""Run torch and a user's code reproducibly, and leave the process as it was found."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from airsum_support.errors import InputError

CPU = torch.device("cpu")


@contextmanager
def isolated(seed: np.random.Generator | int, processor: torch.device = CPU) -> Iterator[None]:
    """Hold torch to one thread, and seed the global generators of torch, numpy and Python.

    On several threads, torch would round its sums in an order that depends on their number.
    """
    with ExitStack() as undo:
        if (threads := torch.get_num_threads()) != 1:
            torch.set_num_threads(1)
            undo.callback(torch.set_num_threads, threads)
        if processor.type == "cuda":
            undo.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
        for generator in _torch_generators(processor):
            undo.callback(generator.set_state, generator.get_state())
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        reseed(seed if isinstance(seed, int) else int(seed.integers(1 << 32)), processor)
        yield


def reseed(seed: int, processor: torch.device = CPU) -> None:
    """Seed the global generators again, inside ``isolated``."""
    for generator in _torch_generators(processor):
        generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % (1 << 32))  # noqa: NPY002


def generator_states() -> object:
    """A value that changes whenever anything draws from a global generator on the CPU."""
    legacy: Any = np.random.get_state()  # noqa: NPY002
    ours = torch.default_generator.get_state().numpy().tobytes()
    return ours, legacy[1].tobytes(), legacy[2:], random.getstate()


def _torch_generators(processor: torch.device) -> list[torch.Generator]:
    on_gpu = [torch.cuda.default_generators[processor.index]] if processor.type == "cuda" else []
    return [torch.default_generator, *on_gpu]


def open_processor(compute: str) -> torch.device:
    """The torch device that a task's ``compute`` names. Asking for a GPU starts CUDA."""
    if compute == "cpu":
        return CPU
    index, present = torch.device(compute).index or 0, torch.cuda.device_count()
    if index >= present:
        raise InputError(
            f'compute = "{compute}", but torch {torch.__version__} finds {present} GPUs on this '
            'host. Check the driver and the torch build, or set compute = "cpu"'
        )
    torch.cuda.init()
    return torch.device("cuda", index)
