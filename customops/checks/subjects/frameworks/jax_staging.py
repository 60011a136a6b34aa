"""Compiling the passes over a JAX function, since an eager one takes milliseconds.

Eager JAX also compiles each primitive anew for each shape, which costs more than one quick
compilation of the whole pass.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

from ....bridges.jax.options import first_known

_EXACT = {"xla_allow_excess_precision": False}
_QUICK = {"xla_backend_optimization_level": 0}


class Stage:
    """Each pass that can be traced is compiled. The others run eagerly, as all do at first."""

    def __init__(self) -> None:
        self.is_on = False
        self._compiled: dict[Hashable, Callable[..., Any] | None] = {}

    def __call__(self, key: Hashable, f: Callable[..., Any], *args: Any) -> Any:
        """`f(*args)`. All functions that share a key are the same function of their arguments."""
        if not self.is_on:
            return f(*args)
        if key not in self._compiled:
            self._compiled[key] = jax.jit(_with_real_constants(f), compiler_options=_options())
        if (compiled := self._compiled[key]) is not None:
            with contextlib.suppress(Exception):
                return jax.block_until_ready(compiled(*args))  # type: ignore[no-untyped-call]
        result = f(*args)  # which raises if the arguments were at fault, and not the tracing
        self._compiled[key] = None
        return result

    @property
    def has_declined(self) -> bool:
        return None in self._compiled.values()


def _with_real_constants(f: Callable[..., Any]) -> Callable[..., Any]:
    """A table that the function builds and caches must not be left behind as a tracer."""

    def traced(*args: Any) -> Any:
        with jax.ensure_compile_time_eval():
            return f(*args)

    return traced


@functools.cache
def _options() -> dict[str, Any]:
    """Those that compile fastest among the ones that this release of XLA knows."""
    quick = [_QUICK | {"xla_cpu_use_fusion_emitters": False}, _QUICK]
    return _EXACT | (first_known(*quick) if jax.default_backend() == "cpu" else {})
