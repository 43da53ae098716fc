"""Keep Python's garbage collector out of a start-up, where it finds next to nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Treat all that is made meanwhile as old, such as the half million objects of torch's import.

    The collector would otherwise go through them three times, as they rise from young to old.
    """
    if not gc.isenabled() or gc.get_freeze_count():  # the caller has a plan of its own
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # which puts them into the oldest generation
        gc.enable()
