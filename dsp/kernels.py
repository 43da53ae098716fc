"""How a loop that numpy cannot fuse is compiled by numba, and the loops of a radio's front end.

Kernels take complex64 samples viewed as interleaved float32, which are called rails.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

Rails = NDArray[np.float32]
ZERO: Any = np.int64(0)
"""One kernel passes this to another, which numba would compile once more for a literal 0."""
f32 = np.float32

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiled(function: Function, **options: bool) -> Function:
    compile_ = partial(njit, error_model="numpy", **options)
    try:
        return cast(Function, compile_(cache=True)(function))
    except RuntimeError:  # numba found no place for its cache
        return cast(Function, compile_()(function))


def kernel(function: Function) -> Function:
    """Compile a function on first use, and keep the result on disk if any folder is writable.

    Other threads run Python while it works.
    """
    return _compiled(function, nogil=True, fastmath=True)


def exact_kernel(function: Function) -> Function:
    """Compile a kernel that may meet NaN and infinity, and so keeps to the order of its sums."""
    return _compiled(function, nogil=True)


def brief(function: Function) -> Function:
    """Compile a kernel that ends sooner than the interpreter could pass to another thread."""
    return _compiled(function, fastmath=True)


_for_kernels = partial(njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call. It takes their rules, and is stored in them."""
    return cast(Function, _for_kernels()(function))


def inlined(function: Function) -> Function:
    """Compile a subroutine into each place that calls it, so that its packs stay in registers."""
    return cast(Function, _for_kernels(forceinline=True)(function))


@inlined
def cos_and_sin(x: Any) -> tuple[Any, Any]:
    """Return both to within 1e-6 for |x| ≤ π/2. Unlike libm's, these series vectorize."""
    w = x * x
    cos = ((((w * (-1 / 3628800) + 1 / 40320) * w - 1 / 720) * w + 1 / 24) * w - 1 / 2) * w + 1
    sin = (((w * (-1 / 39916800) + 1 / 362880) * w - 1 / 5040) * w + 1 / 120) * w - 1 / 6
    return cos, (sin * w + 1) * x


@kernel
def mix_rails(rails: Rails, direct: complex, image: complex, offset: complex) -> None:
    """``x ← direct·x + image·conj(x) + offset``."""
    a, b = f32(direct.real + image.real), f32(image.imag - direct.imag)
    c, d = f32(direct.imag + image.imag), f32(direct.real - image.real)
    real_offset, imag_offset = f32(offset.real), f32(offset.imag)
    for i in range(rails.size // 2):
        real, imag = rails[2 * i], rails[2 * i + 1]
        rails[2 * i] = a * real + b * imag + real_offset
        rails[2 * i + 1] = c * real + d * imag + imag_offset


@kernel
def round_and_clip(rails: Rails, bits: int) -> None:
    # A reciprocal in float32 may be compiled to an approximation, so this one is in float64.
    steps, step = f32(1 << (bits - 1)), f32(1 / (1 << (bits - 1)))
    for i in range(rails.size):
        rails[i] = min(max(np.rint(rails[i] * steps), -steps), steps - f32(1)) * step


@kernel
def soft_limit(rails: Rails, saturation: np.float32) -> None:
    for i in range(rails.size // 2):
        drive = (rails[2 * i] * rails[2 * i] + rails[2 * i + 1] * rails[2 * i + 1]) / saturation
        gain = f32(1) / np.sqrt(np.sqrt(f32(1) + drive * drive))
        rails[2 * i] *= gain
        rails[2 * i + 1] *= gain


@kernel
def largest(rails: Rails) -> float:
    """Return the largest magnitude. Floats without their signs are in the order of their bits."""
    patterns, top = rails.view(np.int32), np.int32(0)
    for i in range(patterns.size):
        top = max(top, np.int32(patterns[i] & 0x7FFFFFFF))
    return float(np.int32(top).view(np.float32))


@kernel
def count_beyond(rails: Rails, limit: np.float32) -> Any:
    count = np.int32(0)
    for i in range(rails.size):
        count = np.int32(count + (abs(rails[i]) >= limit))
    return count
