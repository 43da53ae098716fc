"""Copies of a network, so that several threads can each work on a whole device or batch."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from airsum_support.errors import AirsumError
from dsp.threads import Item, Result, on_threads
from fl_nodes.learning.network import WORKING_BYTES, Network

WORTH_A_THREAD_BYTES = 1 << 18
"""With less in a step's activations and weights, threads mostly wait for the interpreter."""
_ALL_THREADS_BYTES = 4 * WORKING_BYTES


class Replicas:
    def __init__(self, network: Network) -> None:
        self._networks, self._copyable = [network], not network.behaviour.changed_attributes

    def map(
        self,
        work: Callable[[Network, Item], Result],
        items: Sequence[Item],
        threads: int,
        item_bytes: int,
    ) -> list[Result]:
        """``work`` on each item, inside ``isolated``. Each takes about ``item_bytes`` meanwhile."""
        threads = min(
            threads, len(items), _ALL_THREADS_BYTES // min(item_bytes, _ALL_THREADS_BYTES)
        )
        if item_bytes < WORTH_A_THREAD_BYTES:
            threads = 1
        while self._copyable and len(self._networks) < threads:
            try:
                self._networks.append(self._networks[0].replica())
            except Exception:  # it holds something like an open file, so one thread does all
                self._copyable = False

        def serve(worker: int, item: Item) -> Result:
            torch.set_num_threads(1)  # OpenMP keeps this number for each thread
            return work(self._networks[worker], item)

        if (threads := min(threads, len(self._networks))) < 2:
            return [work(self._networks[0], item) for item in items]
        return on_threads(serve, items, threads)


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turn an error in a user's model, loss or data into a message with its last frames."""
    try:
        yield
    except (AirsumError, MemoryError):
        raise
    except Exception as error:
        frames = "".join(traceback.format_exception(error, limit=-4)).strip()
        raise AirsumError(f"{what} failed:\n{frames}") from error
