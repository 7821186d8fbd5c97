"""The decorators that compile kernels with numba."""

from collections.abc import Callable
from typing import Any, cast

from athena_analytics.runtime.numba_internals import compile_lazily, prefetch

__all__ = ["kernel", "leaf_kernel", "prefetch"]


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, and cache the machine code on disk.

    The compiled function releases the GIL, so threads can run it in parallel.
    """
    return cast(F, compile_lazily(function, is_leaf=False))


def leaf_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as `kernel` does, but inlined and without reference counting.

    `function` must not allocate or return an array. Reference counts are atomic, so in a function
    that is called once per vertex they cost more than the computation, especially when threads
    share the arrays.
    """
    return cast(F, compile_lazily(function, is_leaf=True))
