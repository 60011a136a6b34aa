"""The solution of y' = f(t, y, p) at given times, differentiated as the exact solution.

A change of y(t0) and p changes y by the s that solves s' = f_y s + f_p dp. Solving for y and s
together is a flow again, so there are derivatives of every order. A gradient by many parameters
takes the adjoint l' = -f_y^T l backward in time, and adds up f_p^T l on the way. A change of a
time t moves y(t) along f. SciPy's solvers control the error of all these equations.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

from .branches import check_for_jumps
from .callbacks import (
    Function,
    Solution,
    SolverError,
    joined,
    partly,
    pieces,
    placed,
    repeated,
    sample,
)

_SCALAR = co.Spec(())
_FEW = 256
"""Up to so many sensitivities cost little more than y alone."""
_ROUGHLY = 0.25
_FINER = (100, 1000)
"""The numbers of steps that are forced on a solve which has passed over something."""
_UNSOLVED = "the differential equation, or that for its derivative, cannot be solved"
_EXPLICIT = ("RK23", "RK45", "DOP853")
_POWERS = np.arange(9.0)
_NODES = np.cos(np.pi * _POWERS / 8)
_FIT = np.linalg.inv(_NODES[:, None] ** _POWERS)


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    """How a flow of the recorded `field`, and any flow that is derived from it, is solved."""

    field: Any
    size: int
    count: int
    """The number of the field's parameters, which come first among a derived field's."""
    name: Any
    rtol: float
    atol: Array
    max_step: float
    agreement: float = _ROUGHLY
    """How far two solves of the field may lie apart, relative to the size of y."""

    def solve(
        self,
        f: Function,
        span: Any,
        start: Array,
        atol: Array,
        block: Function,
        copies: int,
        **options: Any,
    ) -> Any:
        """`block(t, z)` is the Jacobian of each of the first `copies` parts of z by itself."""
        import scipy.integrate
        import scipy.sparse

        name = "BDF" if self.name == "LSODA" and start.size > _FEW else self.name

        def jac(t: float, z: Array) -> Any:
            """The parts' coupling is left out, which costs Newton's method an iteration."""
            rest = scipy.sparse.csc_array((start.size - copies * self.size,) * 2)
            whole = scipy.sparse.block_diag(
                [scipy.sparse.csc_array(block(t, z))] * copies + [rest], "csc"
            )
            return whole if start.size > _FEW else whole.toarray()

        if name not in _EXPLICIT and start.size > 4 * copies:
            options["jac"] = jac
        if name == "LSODA" and "t_eval" in options:
            return self._by_odeint(f, start, atol, options["t_eval"], options.get("jac"))
        with np.errstate(all="ignore"):
            result = scipy.integrate.solve_ivp(
                f, span, start, name, rtol=self.rtol, atol=atol, max_step=self.max_step, **options
            )
        if not (result.success and np.isfinite(result.y).all()):
            raise SolverError(f"{_UNSOLVED}: {result.message}")
        return result

    def _by_odeint(self, f: Function, start: Array, atol: Array, times: Array, jac: Any) -> Any:
        """The same method as `solve_ivp` has, without a step of Python for each of its own."""
        from scipy.integrate import ODEintWarning, odeint

        limits = {"rtol": self.rtol, "atol": atol, "tcrit": np.full(len(times), times[-1])}
        limits |= {"hmax": 0 if self.max_step == np.inf else self.max_step, "mxstep": 10**7}
        quiet = warnings.catch_warnings(action="ignore", category=ODEintWarning)
        with np.errstate(all="ignore"), quiet:
            y, report = odeint(f, start, times, Dfun=jac, tfirst=True, full_output=True, **limits)
        if "successful" not in report["message"] or not np.isfinite(y).all():
            raise SolverError(f"{_UNSOLVED}: {report['message']}")
        return types.SimpleNamespace(y=y.T)

    def jacobian(self, parameters: Sequence[Array]) -> Function:
        """f_y as a plain function of t and y. It is recorded when it is first needed."""
        by_y = co.jacobian(lambda t, y: self.field(t, y, *parameters[: self.count]), 1)
        graph = functools.cache(lambda: repeated(by_y, _SCALAR, co.Spec((self.size,))))
        return lambda t, y: graph()(t, y[: self.size])

    def run(
        self, field: Any, span: Any, y0: Array, parameters: Sequence[Array], **options: Any
    ) -> Any:
        """Solve for the flow of the field itself, or of one that is derived from it."""
        f, copies = field.repeated(_SCALAR, y0, fixed=parameters), y0.size // self.size
        return self.solve(
            f, span, y0, np.tile(self.atol, copies), self.jacobian(parameters), copies, **options
        )

    def retraced(
        self, run: Callable[[Method], tuple[Any, Array]], expected: Array, length: float
    ) -> tuple[Method, Any]:
        """The method with which `run`, which gives a result and y, meets the `expected` y again.

        Another sequence of steps may pass over a pulse that the first solve met.
        """
        scale = np.abs(expected).max(0) + 1000 * np.resize(self.atol, expected.shape[1])
        tried = []
        for count in (0, *_FINER):
            step = min(self.max_step, length / count if count else np.inf)
            method = dataclasses.replace(self, max_step=step)
            result, y = run(method)
            gap = np.max(np.abs(y - expected) / np.where(scale == 0, 1, scale))
            if gap <= self.agreement:
                return method, result
            tried.append((gap, method, result))
        gap, method, result = min(tried, key=lambda each: each[0])
        if gap > _ROUGHLY:
            warnings.warn(
                "Solving a differential equation again for its derivative gave another solution, "
                "so the value is not accurate. Tighten rtol, or set max_step if there is a pulse.",
                RuntimeWarning,
                stacklevel=2,
            )
        return method, result

    def flow(
        self,
        field: Any,
        y0: Array,
        times: Array,
        parameters: Sequence[Array],
        rows: Array = None,
    ) -> Array:
        """y at each of `times`, with its derivative. `rows` are its values, if they are known."""
        if rows is None:
            rows = States(field, vars(self))(*co.stop_gradient((y0, times, *parameters)))
        return Flow(field, vars(self))(rows, y0, times, *parameters)

    def check(
        self, field: Any, needs: Sequence[bool], y0: Array, times: Array, values: Sequence[Array]
    ) -> None:
        """Raise if the field jumps at a place that moves with y or a parameter that `needs` it."""

        def visited() -> list[tuple[Array, Array]]:
            path = self.run(field, _span(times)[0], y0, values)
            return list(zip(path.t, path.y.T, strict=True))

        with np.errstate(all="ignore"):
            check_for_jumps(field, (False, True, *needs), visited, values)


def _interpolating(solution: Any) -> Function:
    """SciPy's dense output, five times as fast for calls that mostly stay within one step."""
    ends, low, high, coefficients = np.sort(solution.ts), np.inf, np.inf, np.empty(0)

    def at(t: float) -> Array:
        nonlocal low, high, coefficients
        if not low <= t <= high:
            i = min(max(int(ends.searchsorted(t)), 1), len(ends) - 1)
            low, high = ends[i - 1 : i + 1].tolist()
            piece = solution.interpolants[i - 1 if solution.ascending else -i]
            coefficients = _FIT @ piece((low + high + _NODES * (high - low)) / 2).T
        return (((2 * t - low - high) / (high - low)) ** _POWERS).dot(coefficients)

    return at


def _span(times: Array) -> tuple[tuple[float, float], tuple[Array, Array]]:
    """From t0 to the furthest time; the distinct times in that direction; and each one's place."""
    if times.min() < times[0] < times.max():
        raise SolverError("a solution has no derivative before its initial time.")
    sign = 1 if times.max() > times[0] else -1
    distinct, places = np.unique(sign * times, return_inverse=True)
    return (times[0], sign * distinct[-1]), (sign * distinct, places)


@co.register("implicit.states")
class States(co.UserFunction):
    """y at each of the times, which start with t0 and may come in any order. It has no derivative.

    Inputs: y(t0), the times, and the parameters of the recorded `field`.
    """

    field: Any
    method: dict[str, Any]
    source: tuple[Any, tuple[bool, ...]] | None = None
    """For sensitivities: their field and its moving parameters. Its y is then one more input."""

    def infer_outputs(self, y0: co.Spec, times: co.Spec, *specs: co.Spec) -> co.Spec:
        return co.Spec((*times.shape, *y0.shape))

    def forward(self, ctx: co.Context, y0: Array, times: Array, *parameters: Array) -> Array:
        method, (span, (stops, places)) = Method(**self.method), _span(times)
        if span[0] == span[1]:
            return np.tile(y0, (len(times), 1))
        if not self.source:
            return method.run(self.field, span, y0, parameters, t_eval=stops).y.T[places]
        (field, needs), (*values, expected) = self.source, parameters
        size = expected.shape[1]

        def run(method: Method) -> tuple[Array, Array]:
            z = method.run(self.field, span, y0, values, t_eval=stops).y.T[places]
            return z, z[:, : method.size]

        method, z = method.retraced(run, expected[:, : method.size], abs(span[1] - span[0]))
        method.check(field, needs, y0[:size], times, values[: len(needs)])
        return z

    @classmethod
    def variants(cls) -> Iterator[co.UserFunction]:
        field = co.closure(lambda t, y: -y, _SCALAR, co.Spec(2))[0]
        op = cls(field, vars(Method(field, 2, 0, "RK45", 1e-3, np.full(2, 1e-6), np.inf)))
        yield sample(lambda p: p * op(np.ones(2), np.array([0, 0.1]))[1])


@co.register("implicit.flow")
class Flow(Solution):
    """The solution of a differential equation, which is the first input, with its derivative.

    The other inputs are y(t0), the times, and the parameters of the recorded `field`.
    """

    field: Any
    method: dict[str, Any]

    @property
    def checks(self) -> co.Checks:  # type: ignore[override]
        return co.Checks(dtypes=("float64",), rtol=min(100 * self.method["rtol"], 0.1))

    @classmethod
    def variants(cls) -> Iterator[co.UserFunction]:
        def decay(p: Array) -> Array:
            field, captured = co.closure(lambda t, y: t - np.sin(p[0]) * y, _SCALAR, co.Spec(1))
            method = Method(field, 1, len(captured), "DOP853", 1e-11, np.full(1, 1e-12), np.inf)
            return method.flow(field, p[1:], np.array([0, 0.2]), captured)

        yield sample(decay)

    def jvp(self, ctx: co.Context, _: Array, dy0: Array, dt: Array, *tangents: Array) -> Array:
        needs = ctx.needs_grad[3:]
        directions = list(itertools.compress(tangents, needs))
        slopes = self._slopes(ctx) if ctx.needs_grad[2] else None
        start = dy0 if slopes is None else dy0 - slopes[0] * dt[0]
        # The tolerances suit changes of the size of y and p.
        pairs = zip(
            (start, *directions),
            (ctx.inputs[1], *itertools.compress(ctx.inputs[3:], needs)),
            strict=True,
        )
        size = np.max(joined([np.abs(co.stop_gradient(d)) / _scale(x) for d, x in pairs]))
        size = np.where(size == 0, 1, size)
        change = (
            size * self._sensitivities(ctx, *(d[None] / size for d in (start, *directions)))[:, 0]
        )
        return change if slopes is None else change + slopes * dt[:, None]

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        (y0, _, *parameters), needs = ctx.inputs[1:], ctx.needs_grad[3:]
        likes = [y0, *itertools.compress(parameters, needs)]
        skipped = 0 if any(ctx.needs_grad[1:3]) else y0.size
        count = sum(x.size for x in likes) - skipped
        if ctx.higher_order or count * y0.size <= _FEW:
            scale = joined(list(map(_scale, likes)))
            basis = np.eye(count, count + skipped, skipped) * scale
            s = self._sensitivities(ctx, *co.vmap(lambda v: pieces(v, likes))(basis))
            total = np.concatenate([np.zeros(skipped), np.einsum("tkn,tn->k", s, g)]) / scale
        else:
            total = self._adjoint(ctx, g)
        gy0, *gradients = pieces(total, likes)
        gt = None
        if ctx.needs_grad[2]:
            slopes = self._slopes(ctx)
            gt = co.at(np.sum(slopes * g, 1))[0].add(-slopes[0] @ gy0)
        return None, gy0, gt, *placed(gradients, needs)

    def _slopes(self, ctx: co.Context) -> Array:
        return co.vmap(lambda t, y: self.field(t, y, *ctx.inputs[3:]))(
            ctx.inputs[2], ctx.outputs[0]
        )

    def _sensitivities(self, ctx: co.Context, starts: Array, *directions: Array) -> Array:
        """s at each time, for several directions of y(t0) and the parameters, along axis 0."""
        (y0, times, *parameters), needs = ctx.inputs[1:], ctx.needs_grad[3:]
        (count, size), arguments = starts.shape, [*parameters, *directions]
        z0 = joined([y0, starts])
        derive = _remembered if self.field.is_small else _with_sensitivities
        field = derive(self.field, tuple(needs), count, size, *map(co.Spec.of, arguments))
        states = States(field, self.method, (self.field, tuple(needs)))
        z = states(*co.stop_gradient((z0, times, *arguments, ctx.outputs[0])))
        z = Flow(field, self.method)(z, z0, times, *arguments)
        return z[:, size:].reshape(*times.shape, count, size)

    def _adjoint(self, ctx: co.Context, g: Array) -> Array:
        """The gradient by y(t0) and the parameters, for plain arrays."""
        (y0, times, *parameters), needs = ctx.inputs[1:], ctx.needs_grad[3:]
        method = Method(**self.method)
        span, (stops, places) = _span(times)
        size, copies, largest = y0.size, y0.size // method.size, np.abs(g).max()
        scale = joined([_scale(x) for x in (y0, *itertools.compress(parameters, needs))])
        if not 0 < largest < np.inf:
            return 0 * largest * scale
        if span[0] == span[1]:
            return np.concatenate([g.sum(0), 0 * scale[size:]])

        def pulled(t: Array, y: Array, z: Array) -> Array:
            f, point = partly(functools.partial(self.field, t), (y, *parameters), (True, *needs))
            return joined(co.vjp(f, *point)[1](-z[:size]))

        rates, jacobian = repeated(pulled, _SCALAR, y0, scale), method.jacobian(parameters)

        def run(method: Method) -> tuple[Any, Array]:
            solution = method.run(self.field, span, y0, parameters, dense_output=True).sol
            return solution, solution(times).T[:, : method.size]

        expected = ctx.outputs[0][:, : method.size]
        method, solution = method.retraced(run, expected, abs(span[1] - span[0]))
        method.check(self.field, needs, y0, times, parameters)
        path, sudden = _interpolating(solution), _sudden(solution.ts)
        kicks = dict(
            zip(
                stops.tolist(),
                co.at(np.zeros((len(stops), size)))[places].add(g / largest),
                strict=True,
            )
        )
        atol = np.concatenate([np.full(size, method.rtol / 1000), method.atol.min() / scale[size:]])
        z, step = np.zeros(scale.size), np.inf

        def rate(t: float, z: Array) -> Array:
            return rates(t, path(t), z)

        def block(t: float, z: Array) -> Array:
            return -jacobian(t, path(t)).T

        for ends in itertools.pairwise(sorted({*kicks, *sudden}, reverse=bool(span[0] < span[1]))):
            z[:size] += kicks.get(ends[0], 0)
            if not z[:size].any():
                continue
            # A part of the gradient that passes through zero need not hold the steps back.
            usual = np.concatenate([_typical(x) for x in (z[:size], (z * scale)[size:])])
            usual[size:] /= scale[size:]
            step = sudden.get(ends[0], step)
            first = {"first_step": min(step, abs(ends[0] - ends[1]))} if step < np.inf else {}
            tolerance = np.maximum(atol, method.rtol * usual)
            leg = method.solve(rate, ends, z, tolerance, block, copies, **first)
            z = leg.y[:, -1].copy()
            step = np.abs(np.diff(leg.t)).max() if method.name in _EXPLICIT else np.inf
        z[:size] += kicks[span[0]]
        return largest * z


def _with_sensitivities(
    field: Any, needs: tuple[bool, ...], count: int, size: int, *specs: co.Spec
) -> Any:
    """The field of y and `count` sensitivities, whose directions follow the parameters."""

    def both(t: Array, z: Array, *values: Array) -> Array:
        f, point = partly(
            functools.partial(field, t), (z[:size], *values[: len(needs)]), (True, *needs)
        )
        changes = co.vmap(lambda *d: co.jvp(f, point, d)[1])(
            z[size:].reshape(count, size), *values[len(needs) :]
        )
        return np.concatenate([f(*point), changes.ravel()])

    return co.closure(both, _SCALAR, co.Spec((count + 1) * size), *specs)[0]


_remembered = functools.lru_cache(maxsize=8)(_with_sensitivities)
"""A fit records the same field at each of its steps, and deriving it takes as long as a solve."""


def _sudden(ends: Array) -> dict[float, float]:
    """The times at which a solver's steps were far shorter than those around, and those steps.

    Something brief happens there, which the adjoint must not step over.
    """
    steps = np.abs(np.diff(ends))[:-1]  # the last one is cut short
    if len(steps) < 3:
        return {}
    around = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 12, "edge"), 25)
    found = np.flatnonzero((steps == around.min(1)) & (steps < around.max(1) / 10))
    return {float(ends[i + 1]): float(steps[i]) for i in found if i > 1}


def _typical(x: Array) -> Array:
    return np.full(x.size, np.median(np.abs(x)) if x.size else 0.0)


def _scale(x: Array) -> Array:
    return np.maximum(np.abs(co.stop_gradient(x)), 1)
