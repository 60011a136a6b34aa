"""Sharing many small matrix products between threads.

BLAS shares out one large product. It runs a stack of small ones on one thread, and gains little
where two of a product's three sizes are small.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from customops import Array

if TYPE_CHECKING:
    from concurrent.futures import Executor

_SMALL = 1 << 19
"""Multiply-adds below which BLAS runs a product on the calling thread."""
_WORTH_A_THREAD = 1 << 22
_NARROWEST_STRIP = 192
_MOST_THREADS = 8


def starmap(function: Callable[..., Any], tasks: Iterable[tuple[Any, ...]], work: int) -> list[Any]:
    """The results of the tasks, in order. They take `work` multiply-adds together."""
    numbered, results, lock = enumerate(tasks), {}, threading.Lock()

    def serve() -> None:
        while True:
            with lock:
                index, task = next(numbered, (0, None))
            if task is None:
                return
            results[index] = function(*task)

    helpers = []
    with contextlib.suppress(RuntimeError):  # the pool ends with the main thread
        for _ in range(min(_count(), work // _WORTH_A_THREAD) - 1):
            helpers.append(_pool(os.getpid()).submit(contextvars.copy_context().run, serve))
    serve()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(results))]


def matmul(a: Array, b: Array, out: Array) -> None:
    """`np.matmul` into `out`, for plain arrays that have the same leading axes."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    if out.ndim == 2 or m * k * n >= _SMALL or out.size * k < 2 * _WORTH_A_THREAD:
        np.matmul(a, b, out=out)
        return
    axis = max(range(out.ndim - 2), key=out.shape.__getitem__)
    parts = (np.array_split(x, min(_count(), out.shape[axis]), axis) for x in (a, b, out))
    starmap(np.matmul, zip(*parts, strict=True), out.size * k)


def strip_width(size: int, others: int, work: int) -> int | None:
    """A divisor of one size of a product at which BLAS leaves the threads to us, if that pays."""
    if _count() == 1 or work < 2 * _WORTH_A_THREAD:
        return None
    widths = range(min((_SMALL - 1) // others, size, 4096), _NARROWEST_STRIP - 1, -1)
    return next((width for width in widths if size % width == 0), None)


def strips(x: Array, width: int) -> Array:
    """A view of matrices as stacks of their strips of columns."""
    return x.reshape(*x.shape[:-1], -1, width).swapaxes(-2, -3)


@functools.cache
def _count() -> int:
    """As many threads as BLAS uses."""
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        if os.environ.get(name, "").isdecimal():
            return min(int(os.environ[name]), _MOST_THREADS) or 1
    usable = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))(0)
    return min(len(usable), _MOST_THREADS)


@functools.cache
def _pool(process: int) -> Executor:
    """One for each process, since threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_THREADS - 1, "customops")
