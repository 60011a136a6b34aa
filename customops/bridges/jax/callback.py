"""Calling NumPy from compiled JAX code. The experimental `buffer_callback` is used only here."""

# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...core.arrays import Array, read_only
from ...core.spec import Spec
from ..holding import SMALL_BYTES
from ..hosts import Host
from .threads import run

try:
    from jax.experimental.buffer_callback import buffer_callback
except ImportError:
    buffer_callback = None  # type: ignore[assignment]


def has_buffers() -> bool:
    return buffer_callback is not None


def call_host(host: Host, values: Sequence[Array], specs: Sequence[Spec], on_cpu: bool) -> Any:
    """Stage a call of `host`, whose results have `specs`."""
    in_place = on_cpu and has_buffers()
    return (_in_place if in_place else _by_copying)(host, values, specs)


def uninitialized(spec: Spec, prepare: Callable[[Array], None], after: Sequence[Array]) -> Any:
    """Stage a buffer that only `prepare` has seen. It stays in any loop in which `after` varies."""
    like = jax.ShapeDtypeStruct(spec.shape, spec.dtype)
    return buffer_callback(lambda _, target, *after: prepare(target.__array__()), like)(*after)


def _in_place(host: Host, values: Sequence[Array], specs: Sequence[Spec]) -> Any:
    """Let `host` read XLA's own buffers. Small ones are copied, so that keeping them is safe."""

    def general(_: object, targets: Any, *buffers: Any) -> None:
        inputs: tuple[Array, ...] = ()
        for buffer in buffers:
            x = buffer.__array__()
            if x.nbytes < SMALL_BYTES:
                x = x.copy()
            x.setflags(False)
            inputs += (x,)
        for target, result in zip(targets, run(host, inputs), strict=True):
            target.__array__()[()] = result

    def small(_: object, target: Any, first: Any, second: Any = None) -> None:
        """The same for one result of one or two small inputs, in nine tenths of the time."""
        (x := first.__array__().copy()).setflags(False)
        if second is not None:
            (y := second.__array__().copy()).setflags(False)
        target.__array__()[()] = run(host, (x,) if second is None else (x, y))[0]

    types = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in specs]
    is_small = all(x.size * x.dtype.itemsize < SMALL_BYTES for x in values)
    if is_small and len(values) in (1, 2) and len(types) == 1:
        return [buffer_callback(small, types[0])(*values)]
    return buffer_callback(general, types)(*values)


def _by_copying(host: Host, values: Sequence[Array], specs: Sequence[Spec]) -> Any:
    """Go through `pure_callback`, which works on every platform.

    Its threads do not see a scoped x64 switch and would round 64-bit values, so those travel as
    32-bit words.
    """
    dtypes = [x.dtype for x in values]

    def callback(*arrays: Any) -> list[Array]:
        inputs = [
            np.ascontiguousarray(x).view(dtype)[..., 0] if _is_wide(dtype) else np.asarray(x)
            for x, dtype in zip(arrays, dtypes, strict=True)
        ]
        results = run(host, tuple(map(read_only, inputs)))
        return [
            np.ascontiguousarray(y[..., None]).view(np.uint32) if _is_wide(y.dtype) else y
            for y in results
        ]

    types = [
        jax.ShapeDtypeStruct((*spec.shape, spec.dtype.itemsize // 4), np.uint32)
        if _is_wide(spec.dtype)
        else jax.ShapeDtypeStruct(spec.shape, spec.dtype)
        for spec in specs
    ]
    results = jax.pure_callback(callback, types, *map(_to_words, values))
    return [_from_words(y, spec.dtype) for y, spec in zip(results, specs, strict=True)]


def _is_wide(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize >= (16 if dtype.kind == "c" else 8)


def _to_words(x: Array) -> Array:
    if not _is_wide(x.dtype):
        return x
    if x.dtype.kind == "c":
        return jnp.concatenate([_to_words(x.real), _to_words(x.imag)], axis=-1)
    # A bitcast that changes the width would be shorter, but crashes XLA on some scalars.
    bits = jax.lax.bitcast_convert_type(x, np.uint64)
    return jnp.stack([bits, bits >> 32], axis=-1).astype(np.uint32)


def _from_words(words: Array, dtype: np.dtype[Any]) -> Array:
    if not _is_wide(dtype):
        return words
    if dtype.kind == "c":
        real, imag = (_from_words(half, np.dtype(np.float64)) for half in jnp.split(words, 2, -1))
        return jax.lax.complex(real, imag)
    low, high = jnp.unstack(words.astype(np.uint64), axis=-1)
    return jax.lax.bitcast_convert_type(low | high << 32, dtype)
