"""`jit`: a function, traced once for each kind of argument and run by a back end."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

import numpy as np
from typing_extensions import ParamSpec, TypeVar

from ..core.arrays import Array, read_only, refuse_own_arithmetic
from ..core.calling.call import bind
from ..core.calling.context import Context
from ..core.errors import InputError, TracingError
from ..core.op.traits import traits
from ..core.spec import NUMERIC, Spec
from ..core.surroundings import Surroundings
from ..core.tracing.tensor import Tensor, has_data
from ..core.tracing.traces import stage
from ..core.trees import Tree
from ..grad import boundary, debugging
from ..graph import Graph
from ..graph.control import subgraphs
from ..graph.control.calls import Wrapped
from ..graph.control.subgraphs import NUMBERS, Stage, as_operands, lent
from ..graph.ir import nodes
from ..graph.runtime.compiled import runner_of
from ..graph.tracing import symbolic

__all__ = ["jit"]

P = ParamSpec("P", default=...)
R = TypeVar("R", covariant=True, default=Any)

_BACKENDS = ("jax", "numpy")
_CACHED_TRACES = 64
_LONG_GRAPH = 5000  # nodes, which XLA takes about ten seconds to compile
_MANY_CHANGES = 5
_ndarray, _stage, _debugging = np.ndarray, stage.get, debugging.is_on


class Jitted(Protocol[P, R]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """For these arguments: which ops are fused, and which are called back and why."""


def jit(
    f: Callable[P, R], backend: str = "jax", static_argnums: int | Sequence[int] = ()
) -> Jitted[P, R]:
    """`f`, compiled. It takes and returns nested NumPy arrays, and nests with every transform.

    `f` is traced once for each structure, shape and dtype of its arguments, and again if an array
    or a number in its closure or its globals has changed. Python cannot see the values of the
    arrays and numbers that it gets, except for the arguments at `static_argnums`.
    """
    boundary.check_callable(f, "jit")
    if not isinstance(backend, str) or backend not in _BACKENDS:
        raise InputError(f"jit: backend must be one of {list(_BACKENDS)}, got {backend!r}.")
    static = tuple(static_argnums) if isinstance(static_argnums, Sequence) else (static_argnums,)
    if not all(isinstance(n, int | np.integer) and type(n) is not bool for n in static):
        raise InputError(f"jit: static_argnums must be an int or ints, got {static_argnums!r}.")
    cache = _Cache(backend)
    on_arrays = cache.on_arrays

    @boundary.wraps(f, "jit")
    def compiled(*args: Any, **kwargs: Any) -> Any:
        # Taking containers apart would triple the time of a call on a few small arrays.
        key: Any = ()
        for x in args:
            key += (x.shape, x.dtype) if type(x) is _ndarray else (None,)
        traced = None if kwargs or _debugging() else on_arrays.get(key)
        if traced is not None and _stage() is None and traced.surroundings.unchanged():
            return traced.rebuild(traced.op.run(*args))
        call = _Call(args, kwargs, static)
        if not all(map(has_data, call.values)) or _stage() is not None or _debugging():
            return call.inline(f)
        traced = cache.traced(f, call, f)
        if not (kwargs or static or traced.captured) and all(map(_is_plain, args)):
            on_arrays[key] = traced
        return traced(call.values)

    def explain(*args: Any, **kwargs: Any) -> str:
        op = cache.traced(f, _Call(args, kwargs, static), f).op
        if backend == "numpy":
            return "Every op runs in NumPy, one after the other."
        return _jax_backend().explain(op.optimized)

    compiled.explain = explain
    return cast(Jitted[P, R], compiled)


def _is_plain(x: Any) -> bool:
    return type(x) is _ndarray and x.dtype.isnative and x.dtype.kind in NUMERIC


def _jax_backend() -> Any:
    return importlib.import_module("customops.bridges.jax.backend")


class _Call:
    """A call's arguments: the values that may vary, and a key for all the rest."""

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], static: Sequence[int]
    ) -> None:
        chosen = {n % len(args) for n in static if -len(args) <= n < len(args)}
        self._static = {i: args[i] for i in sorted(chosen)}
        self._tree = Tree(([None if i in chosen else x for i, x in enumerate(args)], kwargs))
        self._varies = [_varies(x) for x in self._tree.leaves]
        self.given = [
            x for x, varies in zip(self._tree.leaves, self._varies, strict=True) if varies
        ]
        self.values = boundary.values(self.given, lambda _: "jit: an argument")
        for x in self.given:
            refuse_own_arithmetic(x, "jit: an argument")
        self.fixed: list[Any] = []
        """What the key stands for, which must stay alive and unchanged for as long as it does."""
        types = iter([(x.shape, x.dtype) for x in self.values])
        leaves = [
            (next(types), type(x) in NUMBERS) if varies else self._key_of(x)
            for x, varies in zip(self._tree.leaves, self._varies, strict=True)
        ]
        self.key = self._tree.structure(self._key_of), *leaves, self._key_of(self._static)

    def _key_of(self, x: Any) -> Any:
        if type(x) in (dict, tuple, list):
            return type(x), *map(self._key_of, x.items() if type(x) is dict else x)
        self.fixed.append(x)
        try:
            return type(x), hash(x), x
        except TypeError:
            return id(x)

    def inline(self, f: Callable[..., Any]) -> Any:
        """The call as part of a graph that is being traced around it."""
        return self.apply(
            f, [lent(x) if isinstance(x, Tensor | np.ndarray) else x for x in self.given]
        )

    def apply(self, f: Callable[..., Any], values: Sequence[Any]) -> Any:
        given = iter(values)
        pairs = zip(self._tree.leaves, self._varies, strict=True)
        args, kwargs = self._tree.rebuild(next(given) if varies else x for x, varies in pairs)
        return f(*(self._static.get(i, x) for i, x in enumerate(args)), **kwargs)


def _varies(x: Any) -> bool:
    return type(x) in (bool, *NUMBERS) or (
        hasattr(x, "__array__") and not isinstance(x, type | str)
    )


class _Traced:
    """A function for one kind of call."""

    surroundings: Surroundings

    def __init__(self, f: Callable[..., Any], call: _Call, backend: str) -> None:
        parameters = [nodes.parameter(Spec.of(x)) for x in call.values]
        with Stage().active() as body:
            kinds = [symbolic.Weak if type(x) in NUMBERS else symbolic.Symbolic for x in call.given]
            inputs = [kind(body, value) for kind, value in zip(kinds, parameters, strict=True)]
            try:
                self._result = Tree(call.apply(f, inputs))
            except TracingError as error:
                if any(type(x) in (bool, int) for x in call.given):
                    error.add_note("For an int or a bool that Python needs, set static_argnums.")
                raise
            self._places = [i for i, y in enumerate(self._result.leaves) if _varies(y)]
            found = as_operands([self._result.leaves[i] for i in self._places], (), "jit: a result")
            outputs = list(map(body.value_of, found or [np.zeros(())]))
        (graph,), self.captured = body.close([outputs], parameters)
        self.op = _shared(Compiled(graph, backend))
        self._fixed = call.fixed
        outline = self._result.structure(id)
        if self._places == [0] and outline == 0:
            self.rebuild = _first  # type: ignore[method-assign]
        elif self._places and outline == (tuple, *[(i, i) for i in self._places]):
            self.rebuild = tuple  # type: ignore[assignment]

    def rebuild(self, outputs: Sequence[Array]) -> Any:
        leaves = dict(enumerate(self._result.leaves))
        leaves.update(zip(self._places, outputs, strict=False))
        return self._result.rebuild(leaves.values())

    def __call__(self, values: Sequence[Array]) -> Any:
        values = [*values, *self.captured]
        if any(isinstance(x, Tensor) for x in values):
            return self.rebuild(boundary.results(bind(self.op, values)))
        return self.rebuild(self.op.run(*values))


def _first(outputs: Sequence[Array]) -> Array:
    return outputs[0]


@functools.lru_cache(maxsize=16)
def _shared(op: Compiled) -> Compiled:
    """An equal op that may have been compiled already, as for a function that is traced anew."""
    return op


class _Cache:
    """The traces of one function."""

    def __init__(self, backend: str) -> None:
        self.on_arrays: dict[Any, _Traced] = {}
        self._backend, self._traces, self._changes = backend, dict[Any, _Traced](), 0

    def traced(self, f: Callable[..., Any], call: _Call, *roots: Any) -> _Traced:
        if (known := self._traces.get(call.key)) is not None:
            if known.surroundings.unchanged():
                return known
            self._changes += 1
            if self._changes == _MANY_CHANGES:
                warnings.warn(
                    "jit: the function is traced again and again, because something in its closure "
                    "or its globals keeps changing. Pass what changes as an argument.",
                    RuntimeWarning,
                    stacklevel=3,
                )
        new, surroundings = Surroundings.of(
            lambda: _Traced(f, call, self._backend), *roots, *call.fixed
        )
        new.surroundings = surroundings
        if len(self._traces) >= _CACHED_TRACES:
            self._traces.clear()
            self.on_arrays.clear()
        if not new.captured:  # outer Tensors are good for one run of their transform
            self._traces[call.key] = new
        return new


@traits(unfolds=True)
class Compiled(Wrapped):
    """Runs `graph` on a back end. Its rules are compiled too, and repeat what they need of it."""

    backend: str

    @functools.cached_property
    def optimized(self) -> Graph:
        return cast(Graph, runner_of(self.graph).variant())

    @functools.cached_property
    def run(self) -> Callable[..., Sequence[Array]]:
        """From arrays to arrays that are the caller's own."""
        if self.backend == "numpy":
            runner = runner_of(self.graph)
            return lambda *xs: boundary.results(runner.apply(list(map(read_only, xs))))
        if (size := len(self.optimized.nodes)) > _LONG_GRAPH:
            warnings.warn(
                f"jit: the function was traced to {size} ops, which can take minutes to compile. "
                "A Python loop is traced once for each step. Write it with co.scan or "
                'co.while_loop, which are traced once, or pass backend="numpy".',
                RuntimeWarning,
                stacklevel=2,
            )
        return _jax_backend().lower(self.optimized, fuse=True)

    @functools.cached_property
    def _rules(self) -> dict[Any, _Cache]:
        return {}

    def forward(self, ctx: Context, *inputs: Array) -> tuple[Array, ...]:
        return tuple(self.run(*inputs))

    def expand(self, *inputs: Array) -> tuple[Array, ...] | None:
        return None if all(map(has_data, inputs)) and _stage() is None else self.unfold(*inputs)

    def unfold(self, *inputs: Array) -> tuple[Array, ...]:
        return tuple(subgraphs.apply(self.graph, inputs))

    def likewise(self, purpose: Any, function: Callable[..., Any], *args: Any) -> Any:
        call = _Call(args, {}, ())
        if not all(map(has_data, call.values)) or _stage() is not None:
            return call.inline(function)
        cache = self._rules.setdefault(purpose, _Cache(self.backend))
        return cache.traced(function, call)(call.values)
