"""Running hooks that are written in NumPy on JAX values.

The hook gets Tensors that send each NumPy function straight to `jax.numpy`, so what comes out
owes nothing to this package's own ops and rules.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from ...core.arrays import Array
from ...core.calling import attempts, hooks
from ...core.calling.context import Context
from ...core.calling.rows import rows_of
from ...core.dispatch import dispatch, function_name
from ...core.errors import NotDifferentiableError, TracingError, UnsupportedError, locate, op_error
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.tracing import aliases
from ...core.tracing.tensor import At, Tensor
from ...core.tracing.traces import Trace
from .functions import cast, counterpart

__all__ = ["run_on_jax"]

_WRITERS = frozenset({np.fill_diagonal, np.put, np.put_along_axis})


class OnJax(Tensor):
    """A JAX value that looks like a NumPy array.

    Writing to it replaces the value, and that of the array it was sliced from. Other views would
    not see the change, so they raise when they are next used.
    """

    __slots__ = ("slice_of",)
    slice_of: tuple[OnJax, Any]

    def __init__(self, trace: Trace, value: Array) -> None:
        self._trace, self._value = trace, value

    def _apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        tensors = list(_tensors((args, kwargs)))
        for x in tensors:
            x._trace.check_alive()
        if not all(isinstance(x, OnJax) for x in tensors):  # a transform inside the hook
            return dispatch(function, *args, **kwargs)
        if function == np.add.at:
            return _writable(args[0]).write(self._apply(At.add, *args))
        if function in _WRITERS and "inplace" not in kwargs:
            return _writable(args[0]).write(self._apply(function, *args, **kwargs, inplace=False))
        out = kwargs.pop("out", None)
        target = out[0] if isinstance(out, tuple) and len(out) == 1 else out
        mask = kwargs.pop("where", True) if isinstance(function, np.ufunc) else True
        if mask is not True and target is None:
            raise UnsupportedError(f"{function_name(function)} has where= but no out=.")

        implementation = self._trace.counterpart(function)  # type: ignore[attr-defined]
        result = implementation(*_unwrapped(args), **_unwrapped(kwargs))
        result = jax.tree.map(self._like, result)
        if target is not None:
            _writable(target).write(result if mask is True else np.where(mask, result, target))
            return target
        if function is np.astype and not kwargs.get("copy", True) and result.dtype == self.dtype:
            return self
        if aliases.gives_views(function, args):
            for view in _tensors(result):
                aliases.link(self, view)
            if function is operator.getitem and result.shape:
                result.slice_of = self, args[1]
        return result

    def _like(self, value: Any) -> Any:
        return OnJax(self._trace, value) if isinstance(value, jax.Array) else value

    def write(self, contents: OnJax) -> None:
        self._value = jnp.broadcast_to(cast(contents._value, self.dtype), self.shape)
        current = [part := self]
        while hasattr(part, "slice_of"):
            whole, index = part.slice_of
            whole._value = counterpart(At.set)(whole._value, index, part._value)
            current.append(part := whole)
        aliases.retire(self, keep=current)

    def _replaced_by(self, result: Array) -> Array:
        if not self.shape or not isinstance(result, OnJax):
            return super()._replaced_by(result)
        self.write(result)
        return self

    def __setitem__(self, index: Any, value: Any) -> None:  # type: ignore[override]
        updated = self._apply(At.set, self, index, value)
        if not isinstance(updated, OnJax):
            super().__setitem__(index, value)
        self.write(updated)

    def __index__(self) -> int:  # type: ignore[override]
        return operator.index(self._concrete())

    def __repr__(self) -> str:
        return f"Tensor({self._value!r})"

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TracingError(
            "It needs a real NumPy array, as np.asarray, most of SciPy, C code and writing into "
            "np.zeros(shape) do (np.zeros_like(x) can be written to)."
        )

    def _not_a_number(self, *_: object) -> NoReturn:
        raise TracingError("It needs a Python number, as float() and math.* do.")

    __float__ = __int__ = __complex__ = item = tolist = _not_a_number


def _writable(value: Any) -> OnJax:
    if not isinstance(value, OnJax):
        raise TracingError("It writes into a NumPy array. Make that array with np.zeros_like(x).")
    return value


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, OnJax):
        value._trace.check_alive()
        return value._value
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
        if isinstance(value, OnJax):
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


@contextlib.contextmanager
def naming_the_call(op: UserFunction, hook: str) -> Iterator[None]:
    """Turn whatever stops a hook into a TracingError that quotes the hook's line."""
    try:
        yield
    except Exception as error:
        refused = type(error) is NotDifferentiableError and error.__cause__ is None
        if refused or hasattr(error, "quotes_the_call"):
            locate(error, op, hook)
            raise
        branches = isinstance(error.__cause__ or error, jax.errors.ConcretizationTypeError)
        reason = "Python control flow or a shape depends on the values in an array."
        message = f"cannot run on JAX values: {attempts.stopped(error, reason * branches)}"
        stopped = op_error(TracingError, op, hook, message)
        stopped.quotes_the_call = True  # type: ignore[attr-defined]
        raise stopped from error
