"""`x[mask]` where every size must be known beforehand, as under `vmap` and in compiled code.

Most such selections are only computed on elementwise, and then written back or summed. That can be
done on the whole array, with `np.where` at the end. Any other use really takes the elements out.
"""

from __future__ import annotations

import contextvars
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.dispatch import implements
from ...core.tracing import tensor
from ...core.tracing.deferring import USUAL
from ...core.tracing.memory import private
from ...core.tracing.tensor import At, Tensor, has_data, is_concrete
from ...core.tracing.traces import CONSTANTS
from ...core.tracing.updates import compute
from .symbolic import GRAPHS, Symbolic, Weak

for_a_compiler = contextvars.ContextVar("for_a_compiler", default=False)
"""Whether the graph that is being traced needs fixed sizes. A user's own graph does not."""

_NEUTRAL = {np.sum: 0, np.prod: 1, np.any: False, np.all: True}
_DEEPEST = 6


class _Picked(NamedTuple):
    whole: Array
    """The elements in their places, and harmless numbers in the others."""
    mask: Tensor
    taken_out: Callable[[], Array]

    @property
    def rank(self) -> int:
        """That of one selected item."""
        return self.whole.ndim - self.mask.ndim

    def among(self, others: Any) -> Array:
        return np.where(self.mask[(..., *[None] * self.rank)], self.whole, others)

    def under(self, mask: Tensor) -> _Picked | None:
        """The same elements, in their order, in the places that another mask picks."""
        if _is_same(mask, self.mask):
            return self
        if self.whole.dtype.kind not in "fc" or not dims.is_static(self.whole.shape + mask.shape):
            return None
        flat, size = self.mask.reshape(-1), self.mask.size
        rows = np.where(flat, np.cumsum(flat) - 1, size)
        places = At(np.zeros(size + 1, rows.dtype))[rows].set(np.arange(size, dtype=rows.dtype))
        count, wanted = np.sum(flat), np.cumsum(mask).reshape(mask.shape)
        items = self.whole.reshape(size, *self.whole.shape[self.mask.ndim :])
        whole = At(items)[places[np.clip(np.minimum(wanted, count) - 1, 0, size)]].get()
        # NumPy would raise if the counts do not fit. Compiled code cannot.
        fits = (count == np.sum(mask)) | (count == 1)
        return self._replace(whole=whole * np.where(fits, 1, np.nan).astype(whole.dtype), mask=mask)


class Selection(Tensor):
    """The result of `x[mask]`, for as long as nothing has needed its size."""

    goes_first = True

    def __init__(self, picked: _Picked) -> None:
        self.picked = picked

    dtype: Any = property(operator.attrgetter("picked.whole.dtype"))
    ndim: Any = property(lambda self: self.picked.rank + 1)

    def _resume(self) -> None:
        value = private(self.picked.taken_out())
        self.__class__, self.__dict__ = type(value), value.__dict__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._resume()
        return getattr(self, name)

    _clone, _twin, _compute, _concrete, _view, __repr__ = map(
        tensor.resuming, ("_clone", "_twin", "_compute", "_concrete", "_view", "__repr__")
    )

    def _apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_elementwise = isinstance(function, np.ufunc) and not function.signature
        if (is_elementwise and function.nout == 1) or (function in _ELEMENTWISE and args[1:]):  # type: ignore[attr-defined]
            result = None if kwargs else _mapped(function, args)
        else:
            result = None if kwargs or args[1:] else _reduced(function, self.picked)
        if result is not None:
            return result
        self._resume()
        return self._apply(function, *args, **kwargs)

    def _become(self, result: Any) -> bool:
        if type(result) is Selection and (result.dtype, result.ndim) == (self.dtype, self.ndim):
            self.picked = result.picked
            return True
        return False

    def _assign_to(self, target: Tensor, key: Any) -> None:
        rest = self.picked.whole.shape[self.picked.mask.ndim :]
        is_mask = isinstance(key, Tensor) and type(key) is not Selection and key.dtype == bool
        fits = is_mask and key.ndim and target.shape == key.shape + rest
        if fits and (picked := self.picked.under(key.snapshot())):
            whole = picked.whole.astype(target.dtype)
            target[...] = picked._replace(whole=whole).among(target)
        else:
            self._resume()
            target[key] = self


USUAL.discard(Selection)
_ELEMENTWISE = np.where, np.clip


@implements(tensor.selection)
def _selection(x: Array, mask: Tensor) -> Selection | None:
    root = _root(mask)
    is_users = isinstance(root, Symbolic) and root._trace is GRAPHS and not for_a_compiler.get()
    if is_users or (has_data(mask) and is_concrete(mask)) or Selection in (type(x), type(mask)):
        return None
    if mask.shape != x.shape[: mask.ndim] or 0 in mask.shape:
        return None
    x, mask = x.snapshot() if isinstance(x, Tensor) else x.copy(), mask.snapshot()
    picked = _Picked(x, mask, functools.partial(compute, operator.getitem, x, mask))
    harmless = np.array(0.5 if x.dtype.kind in "fc" else 1, x.dtype)
    return Selection(picked._replace(whole=picked.among(harmless)))


def _mapped(function: Callable[..., Any], args: tuple[Any, ...]) -> Selection | None:
    held = [x.picked if type(x) is Selection else _kept(x) for x in args]
    first, wholes = next(x for x in held if type(x) is _Picked), []
    for x in held:
        if not isinstance(x, _Picked):
            if np.ndim(x) > first.rank:
                return None
        elif x.rank != first.rank or (x := x.under(first.mask)) is None:
            return None
        wholes.append(x.whole if type(x) is _Picked else x)

    def taken_out() -> Array:
        return function(*(x.taken_out() if type(x) is _Picked else x for x in held))

    return Selection(_Picked(function(*wholes), first.mask, functools.cache(taken_out)))


def _kept(x: Any) -> Any:
    """An operand where no later write reaches it."""
    if isinstance(x, Tensor):
        return x if type(x) is Weak else _kept(x._value) if x._trace is CONSTANTS else x.snapshot()
    return x.copy() if isinstance(x, np.ndarray | list) else x


def _reduced(function: Callable[..., Any], picked: _Picked) -> Array | None:
    dtype = picked.whole.dtype
    if function in _NEUTRAL:
        return function(picked.among(np.array(_NEUTRAL[function], dtype)))
    if dtype.kind != "f":
        return None
    if function is np.mean:
        wide = np.promote_types(dtype, np.float32)
        count = np.sum(picked.mask)
        items = math.prod(picked.whole.shape[picked.mask.ndim :])
        return (np.sum(picked.among(0).astype(wide)) / count.astype(wide) / items).astype(dtype)
    if function in (np.max, np.min, np.amax, np.amin):
        end = -np.inf if function in (np.max, np.amax) else np.inf
        return np.where(np.any(picked.mask), function(picked.among(end)), np.nan)
    return None


def _root(x: Tensor) -> Tensor:
    while isinstance(x._value, Tensor):
        x = x._value
    return x


def _is_same(a: Tensor, b: Tensor) -> bool:
    """Whether two masks are known to be equal, as are those from writing `x < 0` twice."""
    if a is b or a._value is b._value:
        return True
    return isinstance(a, Symbolic) and isinstance(b, Symbolic) and _alike(a._value, b._value, 0)


def _alike(a: Any, b: Any, depth: int) -> bool:
    if a == b:
        return True
    if a.port != b.port or a.node.kind != b.node.kind or a.spec != b.spec or depth > _DEEPEST:
        return False
    if a.node.kind == "constant":
        return not a.shape and a.node.data.tobytes() == b.node.data.tobytes()
    if a.node.kind != "op" or (a.node.op, len(a.node.args)) != (b.node.op, len(b.node.args)):
        return False
    return all(map(functools.partial(_alike, depth=depth + 1), a.node.args, b.node.args))
