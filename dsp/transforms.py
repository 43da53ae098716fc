"""scipy's transforms, for arrays that must keep their place in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dsp.arrays import Values


def in_place(transform: Callable[..., Values], values: Values, **options: Any) -> None:
    """Replace the values by their transform. scipy may work in place by itself, but need not."""
    result = transform(values, overwrite_x=True, **options)
    if not np.may_share_memory(result, values):
        values[:] = result
