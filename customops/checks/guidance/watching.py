"""Running hooks on arrays that note every decision which is taken about their values."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.calling import hooks
from ...core.spec import Spec
from ..measures import is_floating
from ..subjects.failures import MACHINERY, calling
from ..subjects.ops import op_of
from ..subjects.subject import Arrays, Cotangents, Subject

Kind = Literal["inequality", "equality", "singularity", "order"]
Site = tuple[str, Any, int]
"""A hook, some code and an instruction in it."""


class Decision(NamedTuple):
    kind: Kind
    left: Array
    right: Array

    @property
    def margin(self) -> Array:
        """Zero where the decision is on its edge, and of one sign on each side."""
        return np.subtract(self.left, self.right, dtype=np.float64)


Decisions = dict[Site, list[Decision]]

_PAIRS: dict[str, Kind] = dict.fromkeys(
    ["greater", "greater_equal", "less", "less_equal", "maximum", "minimum", "fmax", "fmin"],
    "inequality",
) | {"equal": "equality", "not_equal": "equality"}  # type: ignore[assignment]
_EDGES: dict[str, tuple[Kind, int, tuple[float, ...]]] = {
    **dict.fromkeys(["absolute", "fabs", "sign", "signbit", "heaviside"], ("inequality", 0, (0,))),
    **dict.fromkeys(["sqrt", "cbrt", "log", "reciprocal", "power"], ("singularity", 0, (0,))),
    **dict.fromkeys(["arccos", "arcsin", "arctanh", "arccosh"], ("singularity", 0, (-1, 1))),
    **dict.fromkeys(["xlogy", "xlog1py", "entr", "rel_entr", "kl_div"], ("equality", 0, (0,))),
    "copysign": ("inequality", 1, (0,)),
    "divide": ("singularity", 1, (0,)),
    "log1p": ("singularity", 0, (-1,)),
}
"""For a ufunc: the kind of its edges, the operand that has them, and where they lie."""
_KNOTS = {"interp": (0, 1), "digitize": (0, 1), "searchsorted": (1, 0)}
_MOST_KNOTS = 4
_NUMPY = np.__path__[0]

_LOG: contextvars.ContextVar[tuple[str, Decisions] | None] = contextvars.ContextVar(
    "decisions", default=None
)


class Watched(np.ndarray):
    """A real array, so any code takes it. What NumPy computes from it is watched too."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        plain = _plain(operands)
        if method == "__call__":
            _note(_decisions(ufunc.__name__, plain))
        targets = options.get("out")
        result = getattr(ufunc, method)(*plain, **{k: _plain(v) for k, v in options.items()})
        return watched(result) if targets is None or len(targets) > 1 else targets[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if (places := _KNOTS.get(function.__name__)) and len(args) > 1:
            values, knots = (np.asarray(args[k]) for k in places)
            _note([Decision("inequality", values, knot) for knot in knots.ravel()[:_MOST_KNOTS]])
        return watched(super().__array_function__(function, types, args, options))

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        return watched(item) if isinstance(item, np.number) else item

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.item())  # since this also stands for NumPy's scalars

    def sort(self, *args: Any, **options: Any) -> None:
        _note([Decision("order", 0, 0)])
        super().sort(*args, **options)

    def argsort(self, *args: Any, **options: Any) -> Any:
        _note([Decision("order", 0, 0)])
        return super().argsort(*args, **options)


def watched(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(watched, value))
    is_numeric = isinstance(value, np.ndarray | np.floating) and value.dtype.kind in "fiu"
    return np.asarray(value).view(Watched) if is_numeric else value


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, Watched) else value


def _decisions(name: str, operands: Sequence[Any]) -> list[Decision]:
    if name in _PAIRS:
        return [Decision(_PAIRS[name], *operands[:2])]
    if name == "clip":
        return [Decision("inequality", operands[0], bound) for bound in operands[1:3]]
    kind, place, edges = _EDGES.get(name, ("order", 0, ()))
    return [Decision(kind, operands[place], edge) for edge in edges]


def _note(decisions: list[Decision]) -> None:
    if decisions and (log := _LOG.get()) is not None:
        frame = inspect.currentframe()
        assert frame is not None
        while frame.f_back and frame.f_code.co_filename.startswith((*MACHINERY, _NUMPY)):
            frame = frame.f_back
        for kind, *sides in decisions:
            left, right = map(np.array, sides)
            if left.dtype.kind in "fiu" and right.dtype.kind in "fiu":
                site = log[0], frame.f_code, frame.f_lasti
                log[1][site].append(Decision(kind, left, right))


class _Context:
    """What hooks may ask of a ctx. The engine's own would hand out plain arrays."""

    higher_order = False

    def __init__(self, inputs: Arrays, needs_grad: tuple[bool, ...]) -> None:
        self.inputs, self.needs_grad, self.state = tuple(inputs), needs_grad, None
        self.outputs: tuple[Array, ...] = ()
        self.has_grad: tuple[bool, ...] = ()

    @property
    def specs(self) -> tuple[Spec, ...]:
        return tuple(Spec(x.shape, x.dtype) for x in self.inputs)


class Watch:
    """One call of an op's hooks, without the engine. Leading axes are the hooks' to handle."""

    def __init__(self, subject: Subject, inputs: Arrays) -> None:
        self._op = op_of(subject)
        self.decisions: Decisions = collections.defaultdict(list)
        self._ctx = _Context([watched(np.array(x)) for x in inputs], subject.needs(inputs))
        with self._running("forward"):
            result = self._op.forward(self._ctx, *self._ctx.inputs)  # type: ignore[arg-type]
            self.outputs = tuple(map(np.array, hooks.as_tuple(result)))
        self._ctx.outputs = tuple(watched(y.copy()) for y in self.outputs)

    def pull(self, cotangents: Cotangents | None = None) -> list[Array | None]:
        """The gradients as `backward` returns them, by default for cotangents of ones."""
        given = cotangents or [np.ones_like(y) if is_floating(y) else None for y in self.outputs]
        self._ctx.has_grad = tuple(g is not None for g in given)
        with self._running("backward"):
            result = self._op.backward(self._ctx, *(g if g is None else g.copy() for g in given))  # type: ignore[arg-type]
            results = result if isinstance(result, tuple | list) else (result,)
            return [g if g is None else np.array(g) for g in results]

    @contextlib.contextmanager
    def _running(self, hook: str) -> Iterator[None]:
        token = _LOG.set((hook, self.decisions))
        try:
            with calling(hook):
                yield
        finally:
            _LOG.reset(token)
