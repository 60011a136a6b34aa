"""NumPy's and SciPy's functions as JAX has them, corrected where the two would disagree."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...core.arrays import Array
from ...core.dispatch import function_name
from ...core.errors import UnsupportedError
from ...core.tracing.tensor import At

Function = Callable[..., Any]

_MODULES = {"numpy": "jax.numpy", "scipy.special": "jax.scipy.special"}
_RENAMED = {
    "scipy.special.psi": "scipy.special.digamma",
    "_zeta": "scipy.special.zeta",
    **{f"scipy.special.{name}": f"numpy.{name}" for name in ("cbrt", "exp2", "expm1", "log1p")},
}
_SCALARS = (int, float, complex)


def canonical(dtype: Any) -> np.dtype[Any]:
    """The dtype that JAX uses for `dtype`: without x64, 32 bits in place of 64."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.dtype(dtype)))


def cast(value: Array, dtype: Any) -> Array:
    """`value` as a JAX array of `dtype`, never weakly typed."""
    return jnp.asarray(value, canonical(dtype))


@functools.cache
def counterpart(function: Function) -> Function:
    """The JAX function that does what a NumPy function, a ufunc or a ufunc's method does."""
    if function in _CORRECTED:
        return _CORRECTED[function]
    name = function_name(function)
    found = _look_up(_RENAMED.get(name, name))
    if found is None:
        raise UnsupportedError(f"JAX has no counterpart of {name}.")
    if isinstance(function, np.ufunc):
        return functools.partial(_call_ufunc, function, found)
    return functools.partial(_call, found)


def _look_up(name: str) -> Any:
    for prefix, module in _MODULES.items():
        if name.startswith(f"{prefix}."):
            found: Any = importlib.import_module(module)
            for part in name[len(prefix) + 1 :].split("."):
                found = getattr(found, part, None)
            return found
    return None


def _call(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("dtype") is not None:
        kwargs["dtype"] = canonical(kwargs["dtype"])
    return function(*args, **kwargs)


def _call_ufunc(
    ufunc: np.ufunc, function: Function, /, *args: Any, dtype: Any = None, **kwargs: Any
) -> Any:
    """Compute in the dtypes that NumPy would choose, since JAX promotes by other rules."""
    operands = [
        x if type(x) in _SCALARS or isinstance(x, jax.Array) else np.asarray(x) for x in args
    ]
    given = [type(x) if type(x) in _SCALARS else x.dtype for x in operands]
    wanted = (None,) * ufunc.nin + (dtype and np.dtype(dtype),) * ufunc.nout
    dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=wanted)
    # A whole exponent stays one, so that the power is a product, defined for any base.
    whole = ufunc is np.power and type(operands[1]) is int
    operands = [
        x if whole and i == 1 else cast(x, loop_dtype)
        for i, (x, loop_dtype) in enumerate(zip(operands, dtypes, strict=False))
    ]
    result = function(*operands, **kwargs)
    return cast(result, dtypes[-1]) if ufunc.nout == 1 else result


def _stand_in(value: Any) -> Any:
    """A NumPy array with the shape and dtype of a JAX one, and no memory."""
    if isinstance(value, jax.Array):
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)
    return value


def _on_stand_ins(function: Function) -> Function:
    return lambda *args, **kwargs: function(*map(_stand_in, args), **kwargs)


def _index(x: Array, index: Any) -> tuple[Any, ...]:
    """An index in JAX's form. JAX clamps where NumPy raises, so NumPy checks what it can."""
    items = index if isinstance(index, tuple) else (index,)
    items = tuple(np.array(i, None if i else np.intp) if type(i) is list else i for i in items)
    if not any(isinstance(item, jax.Array) for item in items):
        np.broadcast_to(False, x.shape)[items]
    return items


def _getitem(x: Array, index: Any) -> Array:
    items = _index(x, index)
    if any(isinstance(item, jax.Array) for item in items):
        return x.at[items].get(mode="fill")  # out of range reads as NaN, not as the last element
    return x[items]


def _set(x: Array, index: Any, values: Array) -> Array:
    x, values = jnp.asarray(x), cast(values, x.dtype)
    if isinstance(index, jax.Array) and index.dtype == bool and values.size == 1:
        mask = index.reshape(index.shape + (1,) * (x.ndim - index.ndim))
        return jnp.where(mask, values.reshape(()), x)
    return x.at[_index(x, index)].set(values)


def _add(x: Array, index: Any, values: Array) -> Array:
    return jnp.asarray(x).at[_index(x, index)].add(cast(values, x.dtype))


def _astype(x: Array, dtype: Any, /, *, copy: bool = True) -> Array:
    return cast(x, dtype)


def _clip(a: Array, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Array:
    return jnp.clip(a, bounds.pop("min", a_min), bounds.pop("max", a_max), **bounds)


def _pinv(a: Array, rcond: Any = None, hermitian: bool = False, **options: Any) -> Array:
    """With NumPy's cutoff, which is far below JAX's."""
    cutoff = options.get("rtol", 1e-15) if rcond is None else rcond
    if cutoff is None:
        cutoff = max(a.shape[-2:]) * jnp.finfo(a.dtype).eps  # type: ignore[no-untyped-call]
    return jnp.linalg.pinv(a, cutoff, hermitian)


def _lstsq(a: Array, b: Array, rcond: Any = None) -> Any:
    """With NumPy's cutoff, which is that of double precision, and its empty residuals."""
    cutoff = np.finfo(float).eps * max(a.shape) if rcond is None else rcond
    x, squares, rank, s = jnp.linalg.lstsq(a, b, cutoff)
    return x, squares[: None if a.shape[0] > a.shape[1] else 0], rank, s


def _without(function: Function, *ignored: str) -> Function:
    """`function`, taking options that change how NumPy works but not what it gives."""
    return lambda *args, **kwargs: _call(
        function, *args, **{name: value for name, value in kwargs.items() if name not in ignored}
    )


_CORRECTED: dict[Function, Function] = {
    operator.getitem: _getitem,
    At.set: _set,
    At.add: _add,
    np.astype: _astype,
    np.clip: _clip,
    np.linalg.pinv: _pinv,
    np.linalg.lstsq: _lstsq,
    np.copy: lambda a, order="K": a,
    np.sort: _without(jnp.sort, "kind"),
    np.argsort: _without(jnp.argsort, "kind"),
    **{
        getattr(np, name): _without(getattr(jnp, name), "order")
        for name in ("empty_like", "full_like", "ones_like", "zeros_like")
    },
    **{
        function: _on_stand_ins(function)
        for function in (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj)
    },
}


def _mirrored(a: Array, upper: bool) -> Array:
    strict = jnp.triu(a, 1) if upper else jnp.tril(a, -1)
    return (jnp.triu(a) if upper else jnp.tril(a)) + jnp.conj(strict).mT


ONE_TRIANGLE: dict[Function, Function] = {
    np.linalg.cholesky: lambda a, upper=False: jnp.linalg.cholesky(
        _mirrored(a, upper), upper=upper
    ),
    np.linalg.eigh: lambda a, UPLO="L": jnp.linalg.eigh(_mirrored(a, UPLO.upper() == "U")),
    np.linalg.eigvalsh: lambda a, UPLO="L": jnp.linalg.eigvalsh(_mirrored(a, UPLO.upper() == "U")),
}
"""The functions that read one triangle in NumPy, where JAX would average the two.

They are for values alone: the average is what gives JAX's own derivative its symmetry.
"""
