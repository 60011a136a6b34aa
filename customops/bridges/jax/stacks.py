"""Long scans on a CPU under Linux, whose stacked outputs are put on huge pages.

A gradient stacks the carry of every step. XLA takes fresh memory for that in each call and fills it
with zeros, and the page faults are then a quarter of a stencil's time. Here the stack is left as it
is found, and gets the advice that NumPy gives the kernel for its own large arrays.
"""

# mypy: allow-untyped-calls

from __future__ import annotations

import ctypes
import functools
import mmap
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...core.arrays import Array
from ...core.op.function import UserFunction
from ...core.spec import Spec
from ...graph import Scan
from .callback import has_buffers, uninitialized
from .graphs import Translator, scan

_FRESH_BYTES = 32 << 20
"""From this size glibc maps each block anew. It reuses smaller ones, whose pages are there."""


class StackingTranslator(Translator):
    """For a program that runs in this process, and that JAX will not transform any further."""

    def call(self, op: UserFunction, values: Sequence[Array]) -> Sequence[Array]:
        if type(op) is Scan and _has_huge_pages():
            specs = op.infer_outputs(*map(Spec.of, values))[op.carries :]
            if any(map(_is_large, specs)):
                stacks = [
                    uninitialized(y, _advise, values)
                    if _is_large(y)
                    else jnp.zeros(y.shape, y.dtype)
                    for y in specs
                ]
                return scan(op, self._subgraph, *values, loop=functools.partial(_fill, stacks))
        return super().call(op, values)


def _has_huge_pages() -> bool:
    return (
        hasattr(mmap, "MADV_HUGEPAGE")
        and os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0"
        and jax.default_backend() == "cpu"
        and has_buffers()
    )


def _is_large(stack: Spec) -> bool:
    return bool(stack.size * stack.dtype.itemsize >= _FRESH_BYTES)


def _advise(x: Array) -> None:
    """A kernel without huge pages declines, and nothing is lost."""
    skipped = -x.ctypes.data % mmap.PAGESIZE
    start, size = ctypes.c_void_p(x.ctypes.data + skipped), ctypes.c_size_t(x.nbytes - skipped)
    ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)


def _fill(
    stacks: Sequence[Array], step: Callable[..., Any], init: Any, xs: Any, **options: Any
) -> Any:
    """`jax.lax.scan`, which writes every row of these stacks in place of making its own."""

    def filling(state: Any, row: Any) -> Any:
        (carry, stacks), (place, x) = state, row
        carry, ys = step(carry, x)
        pairs = zip(stacks, ys, strict=True)
        return (carry, [jax.lax.dynamic_update_index_in_dim(*p, place, 0) for p in pairs]), None

    places = jnp.arange(len(xs[0]), dtype="uint64")
    return jax.lax.scan(filling, (init, list(stacks)), (places, xs), **options)[0]
