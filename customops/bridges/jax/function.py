"""`to_jax`: from what a JAX user passes to what the primitive takes, and back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...core.arrays import Array, as_array
from ...core.calling import hooks
from ...core.errors import InputError, op_error
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.spec import Spec
from .. import calls
from ..graphs import Inlined, Model
from . import sharding, whole
from .functions import canonical
from .graphs import as_declared
from .primitive import Mode, apply

_WEAK = {"i": 0, "f": 0.0, "c": 0j}


def bridge(target: Any, native: bool) -> Callable[..., Any]:
    bridged = calls.as_op(target, "to_jax")
    mode = Mode.NATIVE if native else Mode.HOST

    def function(*inputs: Any, **named: Any) -> Any:
        op, arguments = calls.with_arguments(calls.current(bridged), inputs, named)
        given = [_checked(op, i, x) for i, x in enumerate(arguments)]
        dtypes = calls.input_dtypes(op, list(map(_promotes_as, given)))
        values = [_cast(x, canonical(dtype)) for x, dtype in zip(given, dtypes, strict=True)]
        specs = [Spec.of(x) for x in values]
        result = calls.infer(
            op, tuple(as_declared(op.op.graph, values) if isinstance(op, Inlined) else specs)
        )
        run = translated(op) if isinstance(op, Model) else lambda *xs: apply(op, xs, mode)
        outputs = sharding.following(run, values, hooks.as_tuple(result))
        if small := _small_float(given):
            outputs = [y.astype(small) if y.dtype == np.float32 else y for y in outputs]
        return tuple(outputs) if type(result) is tuple else outputs[0]

    @functools.lru_cache(maxsize=16)
    def translated(model: Any) -> Callable[..., Sequence[Array]]:
        def program(*values: Array) -> Sequence[Array]:
            call = (
                model.op if isinstance(model, Inlined) else model.traced(list(map(Spec.of, values)))
            )
            return whole.translated(call, values, mode)

        return jax.jit(program)

    function.__name__ = function.__qualname__ = getattr(target, "__name__", type(target).__name__)
    function.__doc__ = target.__doc__
    return function


def _checked(op: UserFunction, index: int, value: Any) -> Any:
    try:
        if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.extended):
            raise InputError(f"has dtype {value.dtype}. For a key, pass jax.random.key_data(key).")
        if isinstance(value, jax.Array) or type(value) in (int, float, complex):
            return value
        # JAX remembers its conversion of a NumPy array, even once x64 is switched, so give a view.
        return jnp.asarray(value if isinstance(value, list | tuple) else as_array(value).view())
    except InputError as error:
        raise op_error(InputError, op, "", f"{settings_of(op).describe(index)} {error}") from None


def _promotes_as(value: Any) -> Any:
    """A dtype that NumPy has, or a Python scalar for a value that is weakly typed."""
    if not isinstance(value, jax.Array):
        return value
    if _is_small_float(value):
        return np.dtype(np.float32)
    return _WEAK.get(value.dtype.kind, value.dtype) if value.weak_type else value.dtype


def _cast(value: Any, dtype: np.dtype[Any]) -> Array:
    if isinstance(value, jax.Array) and value.dtype == dtype and not value.weak_type:
        return value
    return jnp.asarray(value, dtype)


def _is_small_float(value: Array) -> bool:
    """Whether a value is bfloat16 or one of the 8-bit floats, which NumPy lacks."""
    return value.dtype.type.__module__ != "numpy" and jnp.issubdtype(value.dtype, jnp.floating)


def _small_float(given: Sequence[Any]) -> Any:
    """The dtype that all floating inputs share, if it is one that is computed in float32."""
    arrays = [x for x in given if isinstance(x, jax.Array) and not x.weak_type]
    if not any(map(_is_small_float, arrays)):
        return None
    dtypes = {x.dtype for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact)}
    return dtypes.pop() if len(dtypes) == 1 else None
