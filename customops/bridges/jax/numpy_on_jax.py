"""Running hooks that are written in NumPy on JAX values.

The hook gets Tensors that send each NumPy function straight to `jax.numpy`, so what comes out
owes nothing to this package's own ops and rules.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from ...core.arrays import Array
from ...core.calling import attempts, hooks
from ...core.calling.context import Context
from ...core.calling.rows import rows_of
from ...core.dispatch import dispatch, function_name
from ...core.errors import TracingError, UnsupportedError
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.tracing.constants import Constant
from ...core.tracing.tensor import Tensor
from ...core.tracing.traces import Trace
from ...core.tracing.updates import tensors_in
from ...core.tracing.views import PERMUTED
from .functions import cast, counterpart

__all__ = ["run_on_jax"]


class OnJax(Tensor):
    """A JAX value that looks like a NumPy array."""

    def __init__(self, trace: Trace, value: Array) -> None:
        self._trace, self._value = trace, value

    def _compute(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        tensors = list(tensors_in((*args, *kwargs.values())))
        for x in tensors:
            x._trace.check_alive()
        if not all(isinstance(x, OnJax | Constant) for x in tensors):  # a transform inside the hook
            return dispatch(function, *args, **kwargs)
        if isinstance(function, np.ufunc) and kwargs.pop("where", True) is not True:
            raise UnsupportedError(f"{function_name(function)} has where= but no out=.")
        implementation = self._trace.counterpart(function)  # type: ignore[attr-defined]
        permuted = any(x._alias and x._alias.permuted for x in tensors)

        def wrapped(value: Any) -> Any:
            if isinstance(value, jax.Array):
                value = OnJax(self._trace, value)
                value._alias = PERMUTED if permuted and value.ndim > 1 else None
            return value

        return jax.tree.map(wrapped, implementation(*_unwrapped(args), **_unwrapped(kwargs)))

    def __index__(self) -> int:  # type: ignore[override]
        return operator.index(self._concrete())

    def __repr__(self) -> str:
        return f"Tensor({self._value!r})"

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TracingError("It needs a real NumPy array, as C code and much of SciPy do.")

    def _not_a_number(self, *_: object) -> NoReturn:
        raise TracingError("It needs a Python number, as float() and math.* do.")

    __float__ = __int__ = __complex__ = item = tolist = _not_a_number


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Tensor):
        value._trace.check_alive()
        return value._value.copy() if isinstance(value, Constant) else value._value
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_unwrapped, value))
    if isinstance(value, dict):
        return {name: _unwrapped(item) for name, item in value.items()}
    return value


class JaxTrace(Trace):
    """Runs one hook on JAX values. An op that the hook calls is run on them too."""

    def counterpart(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return counterpart(function)

    def wrap(self, value: Array) -> OnJax:
        return OnJax(self, cast(value, value.dtype))

    def hide(self, value: Array) -> OnJax:
        return value if isinstance(value, OnJax) else self.wrap(value)

    def unwrap(self, op: UserFunction, hook: str, value: Any) -> Array:
        """A result of the hook as a JAX value."""
        if self.owns(value) or isinstance(value, OnJax):
            return _unwrapped(value)
        constant = hooks.plain_result(op, hook, "a result", value)
        return cast(constant, constant.dtype)

    def process(self, op: UserFunction, inputs: Sequence[Array]) -> Any:
        self.check_alive()
        result = self.call(op, [self.unwrap(op, "", x) for x in inputs])
        return each(self.wrap, result)

    def call(self, op: UserFunction, values: Sequence[Array]) -> Any:
        """Apply an op to JAX values, through its `reference` if it has one."""
        if "reference" in settings_of(op).hooks:
            return by_reference(op, values)
        return self.forward(op, values)

    def forward(self, op: UserFunction, values: Sequence[Array]) -> Any:
        if rows := rows_of(op, [x.shape for x in values]):
            core = self.forward if rows.op is op else self.call
            return over_rows(lambda *row: core(rows.op, row), values, rows.ranks, rows.leading)
        result, _ = self.recorded_forward(op, values, (False,) * len(values))
        with naming_the_call(op, "forward"):
            return each(lambda y: self.unwrap(op, "forward", y), result)

    def recorded_forward(
        self, op: UserFunction, values: Sequence[Array], needs_grad: tuple[bool, ...]
    ) -> tuple[Any, Context]:
        """What one core call of `forward` returns, and its ctx."""
        with naming_the_call(op, "forward"):
            return hooks.traced_forward(op, list(map(self.wrap, values)), needs_grad)


def run_on_jax(op: UserFunction, *values: Array) -> Any:
    """Run an op's NumPy `forward` on JAX values. Returns one JAX value or a tuple, as it does.

    JAX can differentiate and compile the result. Where `forward` leaves what JAX can follow, a
    TracingError names the call.
    """
    with JaxTrace() as trace:
        return trace.forward(op, [jnp.asarray(value) for value in values])


def by_reference(op: UserFunction, values: Sequence[Array]) -> Any:
    return by_function(op, "reference", op.reference, values)


def by_function(op: UserFunction, what: str, function: Any, values: Sequence[Array]) -> Any:
    """An op's form in JAX, which like its hooks need not handle leading axes."""
    with naming_the_call(op, what):
        if rows := rows_of(op, [x.shape for x in values]):
            return over_rows(
                lambda *row: each(jnp.asarray, function(*row)), values, rows.ranks, rows.leading
            )
        return each(jnp.asarray, function(*values))


def each(function: Callable[[Any], Any], result: Any) -> Any:
    """Apply a function to a hook's one result, or to each of its several."""
    return tuple(map(function, result)) if isinstance(result, tuple | list) else function(result)


def over_rows(
    core: Callable[..., Any],
    values: Sequence[Array],
    ranks: Sequence[int],
    leading: tuple[int, ...],
) -> Any:
    """Map a function of core arrays, of `ranks` axes each, over their broadcast leading axes."""
    shapes = [x.shape[x.ndim - rank :] for x, rank in zip(values, ranks, strict=True)]
    shared = [x.ndim == rank for x, rank in zip(values, ranks, strict=True)]
    rows = [
        x if once else jnp.broadcast_to(x, leading + shape).reshape(math.prod(leading), *shape)
        for x, shape, once in zip(values, shapes, shared, strict=True)
    ]
    mapped = jax.vmap(core, [None if once else 0 for once in shared])
    return each(lambda y: y.reshape(leading + y.shape[1:]), mapped(*rows))


def naming_the_call(op: UserFunction, hook: str) -> AbstractContextManager[None]:
    return attempts.required(op, hook, "JAX values", jax.errors.ConcretizationTypeError)
