"""Products of stacks of small matrices, shared between threads.

BLAS shares out one large product, but runs a stack of small ones on one thread. The result does not
depend on the number of threads.
"""

from __future__ import annotations

import contextvars
import functools
import os
from typing import TYPE_CHECKING

import numpy as np

from customops import Array

if TYPE_CHECKING:
    from concurrent.futures import Executor

__all__: list[str] = []

_SMALL = 1 << 19
"""Multiply-adds below which BLAS runs a product on the calling thread."""
_WORTH_A_THREAD = 1 << 22
_MOST_THREADS = 8


def matmul(a: Array, b: Array, out: Array) -> None:
    """`np.matmul` into `out`, for plain arrays that have the same leading axes."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    axis = max(range(out.ndim - 2), key=out.shape.__getitem__, default=0)
    count = min(_threads(), out.shape[axis], out.size * k // _WORTH_A_THREAD)
    if count < 2 or m * k * n >= _SMALL:
        np.matmul(a, b, out=out)
        return

    def run(index: int) -> None:
        start, stop = (out.shape[axis] * i // count for i in (index, index + 1))
        part = (*[slice(None)] * axis, slice(start, stop))
        np.matmul(a[part], b[part], out=out[part])

    futures = []
    for index in range(1, count):
        try:
            futures.append(_pool(os.getpid()).submit(contextvars.copy_context().run, run, index))
        except RuntimeError:  # the main thread has ended, and the pool with it
            run(index)
    run(0)
    for future in futures:
        future.result()


@functools.cache
def _threads() -> int:
    """As many as BLAS uses."""
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        if os.environ.get(name, "").isdecimal():
            return min(int(os.environ[name]), _MOST_THREADS)
    usable = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))(0)
    return min(len(usable), _MOST_THREADS)


@functools.cache
def _pool(process: int) -> Executor:
    """One for each process, since threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_THREADS - 1, "customops")
