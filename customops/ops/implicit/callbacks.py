"""What lies between a solver, which sees plain arrays, and a callback that may use Tensors."""

from __future__ import annotations

import dis
import functools
import itertools
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

import customops as co
from customops import Array

from ..common.values import cast, floating_dtype, holds_tensor, stacked, unwrapped

Function = Callable[..., Any]

_PLAIN = frozenset({np.ndarray, np.float64, float, int})


class SolverError(co.NotDifferentiableError, co.LinAlgError):
    """A solver's result is not a solution that has a derivative."""


class NoData(co.UnsupportedError):
    """A solver cannot run yet: under `vmap` or in a graph, its inputs have no single value."""


def plain(value: Any) -> Any:
    """The values of the Tensors in `value`. Anything without a Tensor is passed on as it is."""
    if holds_tensor(value) and holds_tensor(value := co.stop_gradient(value)):
        raise NoData("Under vmap and in graphs, this argument of a solver cannot hold a Tensor.")
    return unwrapped(value)


def is_plain(result: Any) -> bool:
    """A quick test for the commonest results that hold no Tensor."""
    kind = type(result)
    return kind in _PLAIN or (kind in (list, tuple) and _PLAIN.issuperset(map(type, result)))


class Callback:
    """`f(*x, *args)` as a solver calls it: on plain arrays, and with a plain result."""

    def __init__(self, f: Function, args: Sequence[Any] = (), **kwargs: Any) -> None:
        if not callable(f):
            raise co.InputError(f"expected a function to solve with, got {f!r}.")
        self.f, self.args, self.kwargs = f, args, kwargs
        self.uses_tensors = holds_tensor((args, kwargs))
        """Whether a Tensor has been seen to reach `f`, as an argument or through a closure."""

    def traced(self, *x: Any) -> Any:
        """The same call, with the Tensors left in. It gets a second try under `co.traceable`."""
        try:
            return self.f(*x, *self.args, **self.kwargs)
        except (TypeError, ValueError) as error:
            refused = any(isinstance(e, co.TracingError) for e in (error, error.__cause__))
            if not refused or hasattr(self.f, "__traceable__"):
                raise
        self.f = co.traceable(self.f)
        return self.traced(*x)

    def __call__(self, *x: Any) -> Any:
        result = self._call(*x)
        return result if is_plain(result) else self._handed_over(result)

    def _handed_over(self, result: Any) -> Any:
        if hasattr(result, "to_scipy"):  # a sparse Jacobian
            return result.to_scipy()
        self.uses_tensors |= holds_tensor(result)
        return plain(result)

    def _call(self, *x: Any) -> Any:
        """Run `f` on plain values as far as they can be had, which is ten times as fast.

        If it then stops, as it does where it writes a Tensor somewhere, it gets the real ones.
        """
        if self._stripped is None:
            return self.traced(*x)
        f, args, kwargs = self._stripped
        try:
            return co.with_plain_arrays(f, *x, *args, **kwargs)
        except (TypeError, ValueError):
            self._stripped = None
        return self.traced(*x)

    @functools.cached_property
    def _stripped(self) -> tuple[Function, list[Any], dict[str, Any]] | None:
        kwargs = {name: self._value_of(x) for name, x in self.kwargs.items()}
        return self._with_plain_cells(self.f), list(map(self._value_of, self.args)), kwargs

    def _value_of(self, x: Any) -> Any:
        if type(x) is tuple:
            return tuple(map(self._value_of, x))
        if isinstance(x, co.Tensor) and holds_tensor(x):
            self.uses_tensors = True
            return co.freeze(plain(x))[() if x.ndim == 0 else ...]
        return co.as_value(x) if isinstance(x, co.Tensor) else x

    def _with_plain_cells(self, f: Function) -> Function:
        """A copy of `f` that sees the values of the Tensors among its closure's variables."""
        if type(f) is not types.FunctionType or not f.__closure__:
            return f

        def stripped(name: str, cell: Any) -> Any:
            try:
                value = cell.cell_contents
            except ValueError:  # the variable has no value yet
                return cell
            if not any(
                isinstance(x, co.Tensor) for x in (value if type(value) is tuple else [value])
            ):
                return cell
            return cell if name in _assigned(f.__code__) else types.CellType(self._value_of(value))

        cells = tuple(map(stripped, f.__code__.co_freevars, f.__closure__))
        twin = types.FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, cells)
        twin.__kwdefaults__ = f.__kwdefaults__
        return twin


@functools.lru_cache(maxsize=256)
def _assigned(code: types.CodeType) -> set[str]:
    """The variables of a closure to which this code, or a function inside it, assigns."""
    inner = [_assigned(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    return {x.argval for x in dis.get_instructions(code) if x.opname == "STORE_DEREF"}.union(*inner)


class Layout:
    """How an array, or nested tuples, lists and dicts of arrays, lies in one real vector."""

    def __init__(self, like: Any) -> None:
        self.specs: list[co.Spec] = []
        self._skeleton = _map(self._take, like)
        self.eps = max(float(np.finfo(spec.dtype).eps) for spec in self.specs)

    @property
    def form(self) -> Any:
        """The Specs in their nesting, from which this Layout can be made again."""
        return _map(self.specs.__getitem__, self._skeleton, skeleton=True)

    @property
    def size(self) -> int:
        return sum(spec.size * (1 + (spec.dtype.kind == "c")) for spec in self.specs)

    def _take(self, leaf: Any) -> int:
        self.specs.append(co.Spec(leaf.shape, floating_dtype(leaf)))
        return len(self.specs) - 1

    def flat(self, tree: Any) -> Array:
        """The vector for any values with as many leaves. A complex leaf takes two runs."""
        leaves: list[Array] = []
        _map(leaves.append, tree if isinstance(self._skeleton, _CONTAINERS) else stacked(tree))
        if len(leaves) != len(self.specs):
            raise co.ShapeError(f"expected {len(self.specs)} arrays, got {len(leaves)}.")
        parts = []
        for leaf, spec in zip(leaves, self.specs, strict=True):
            if leaf.dtype.kind == "c" and spec.dtype.kind != "c":
                raise co.InputError("a callback gave a complex result for a real starting value.")
            parts += [leaf.real, leaf.imag] if spec.dtype.kind == "c" else [leaf]
        return joined(parts)

    def rebuild(self, vector: Array) -> Any:
        runs = [spec for spec in self.specs for _ in range(1 + (spec.dtype.kind == "c"))]
        parts = iter(pieces(vector, runs))
        leaves = [
            cast(
                next(parts) + 1j * next(parts) if spec.dtype.kind == "c" else next(parts),
                spec.dtype,
            )
            for spec in self.specs
        ]
        return _map(leaves.__getitem__, self._skeleton, skeleton=True)


_CONTAINERS = (tuple, list, dict)


def _map(function: Function, node: Any, skeleton: bool = False) -> Any:
    if isinstance(node, co.Spec):
        return function(node)
    if isinstance(node, dict):
        return {key: _map(function, node[key], skeleton) for key in sorted(node)}
    if isinstance(node, tuple | list):
        items = [_map(function, item, skeleton) for item in node]
        return type(node)(*items) if hasattr(node, "_fields") else type(node)(items)
    return function(node if skeleton else co.as_value(node))


def joined(parts: Sequence[Array]) -> Array:
    """Real arrays, end to end in double precision."""
    flat = [cast(x if x.ndim == 1 else x.ravel(), np.float64) for x in parts]
    return flat[0] if len(flat) == 1 else np.concatenate(flat)


def pieces(vector: Array, likes: Sequence[Any]) -> list[Array]:
    """The inverse of `joined`."""
    if len(likes) == 1:
        return [vector if vector.shape == likes[0].shape else vector.reshape(likes[0].shape)]
    ends = itertools.pairwise(itertools.accumulate((x.size for x in likes), initial=0))
    return [vector[a:b].reshape(x.shape) for (a, b), x in zip(ends, likes, strict=True)]


def partly(
    function: Function, values: Sequence[Array], chosen: Sequence[bool]
) -> tuple[Function, list[Array]]:
    """`function` of the chosen `values` alone, and those values."""

    def partial(*new: Array) -> Any:
        return function(*placed(new, chosen, values))

    return partial, list(itertools.compress(values, chosen))


def placed(
    new: Sequence[Any], chosen: Sequence[bool], others: Sequence[Any] = ()
) -> tuple[Any, ...]:
    """`new` at the chosen places, and `others` or None at the rest."""
    remaining, pairs = iter(new), itertools.zip_longest(chosen, others)
    return tuple(next(remaining) if flag else other for flag, other in pairs)


def real_parameters(
    function: Function, captured: Sequence[Array], *args: co.Spec
) -> tuple[Any, list[Array]]:
    """A recorded function and its parameters, with each complex one as two real ones."""
    if all(x.dtype.kind != "c" for x in captured):
        return function, list(captured)
    parts = [(x.real, x.imag) if x.dtype.kind == "c" else (x,) for x in captured]
    return co.closure(
        lambda *x: function(*x, *(p[0] + 1j * p[1] if len(p) > 1 else p[0] for p in parts)), *args
    )


def repeated(f: Function, *likes: Any) -> Function:
    """`f`, which uses no Tensor, as a fast function of plain arrays like these."""
    specs = list(map(co.Spec.of, likes))
    return co.closure(f, *specs)[0].repeated(*specs)


def sample(f: Function) -> co.UserFunction:
    """`f` of two numbers as one op. A solver's ops make sense, and are verified, only together."""
    return co.graph.Call(co.trace(f, co.Spec(2)))


_LOADED: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class Shared(co.UserFunction):
    """An op that keeps a factorization. Equal ones that are loaded are one, and so share it."""

    @classmethod
    def deserialize(cls, state: dict[str, Any], version: int) -> Self:
        op = cls(**state)
        return _LOADED.setdefault(op, weakref.ref(op))() or op


class Solution(co.UserFunction):
    """The identity on a solver's result, with the derivative that the other inputs give it."""

    checks = co.Checks(dtypes=("float64",), rtol=1e-6)

    def infer_outputs(self, value: co.Spec, *specs: co.Spec) -> co.Spec:
        return value

    def forward(self, ctx: co.Context, value: Array, *inputs: Array) -> Array:
        return value


@co.register("implicit.refused")
class Refused(Solution):
    """A result that depends on the other inputs in a way that is not known."""

    problem: str

    def backward(self, ctx: co.Context, g: Array) -> Any:
        raise SolverError(self.problem)

    def jvp(self, ctx: co.Context, *tangents: Array) -> Any:
        raise SolverError(self.problem)

    @classmethod
    def variants(cls) -> Iterator[co.UserFunction]:
        yield sample(lambda x: x * cls("it is refused.")(co.stop_gradient(np.sign(x[0] ** 2 + 1))))
