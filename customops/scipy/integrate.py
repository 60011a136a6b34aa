"""`scipy.integrate` for Tensors. SciPy solves, and the exact solution is differentiated."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.integrate as _original
import scipy.optimize

import customops as co
from customops import Array

from ..ops.common.arguments import only_default
from ..ops.common.layout import with_rank
from ..ops.common.values import cast, holds_tensor
from ..ops.implicit.branches import Rates, recorded
from ..ops.implicit.callbacks import (
    Callback,
    Function,
    Layout,
    NoData,
    Refused,
    joined,
    plain,
)
from ..ops.implicit.flows import Method
from ..ops.implicit.integrals import integral
from ..ops.implicit.roots import at_root
from ..ops.implicit.solvers import run_solver
from .replacing import array, falling_back_on, involves_tensors, replaces
from .side_effects import watching_callbacks
from .stored.matrix import Sparse, is_sparse

__all__ = ["cumulative_trapezoid", "dblquad", "odeint", "quad", "simpson", "solve_ivp", "trapezoid"]
__getattr__ = falling_back_on(_original)

_SCALAR = co.Spec(())
_LOOSEST = 1e-6
"""Derivatives are solved for to this relative tolerance, or to the solver's if that is tighter."""


def _number(x: Any) -> Array:
    return cast(array(x), np.float64)


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


@watching_callbacks
def quad(func: Any, a: Any, b: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
    """`scipy.integrate.quad`, differentiable in its limits and in what `func` uses."""
    given = inspect.signature(_original.quad).bind(func, a, b, args, *rest, **options).arguments
    options = {k: v for k, v in given.items() if k not in ("func", "a", "b", "args")}
    if not callable(func) or hasattr(func, "argtypes"):  # compiled code
        return _original.quad(func, a, b, args, **options)
    callback, layout = (
        Callback(func, _as_tuple(args)),
        Layout(0j if options.get("complex_func") else 0.0),
    )

    def run(f: Function, a: Any, b: Any) -> Any:
        return _original.quad(f, a, b, **plain(options))

    limits, form = {"a": a, "b": b}, (layout.form, _SCALAR)
    found, result = run_solver("scipy.integrate.quad", callback, 0.0, limits, options, form)
    if not (callback.uses_tensors or holds_tensor((a, b, options))):
        return result
    only_default("quad", weight=(options.get("weight"), None))
    a, b = _number(a), _number(b)
    ends = co.stop_gradient((a, b))
    function, captured = recorded(
        lambda x: layout.flat(callback.traced(x)),
        [_SCALAR if result is None else _between(*ends)],
        lambda f: [
            run(lambda x: layout.rebuild(f(x))[()], *ends),
            *map(f, filter(np.isfinite, ends)),
        ],
    )
    result = result or found
    value, error, *reports = result
    points = options.get("points")
    breaks = [] if points is None else np.asarray(plain(points), float).tolist()
    value = integral(function, layout.flat(value), a, b, captured, breaks)
    if not holds_tensor(error) and not abs(error) <= max(
        1e-3 * abs(result[0]), options.get("epsabs", 1e-6)
    ):
        value = Refused("quad did not converge, so its result has no derivative.")(value)
    return (
        layout.rebuild(value),
        Refused("quad's error estimate has no derivative.")(error, value),
        *reports,
    )


def _between(a: Array, b: Array) -> Array:
    """A point inside an interval, whose ends may be infinite."""
    return np.array(
        np.tan((np.arctan(a) + np.arctan(b)) / 2) if np.isinf(a) or np.isinf(b) else (a + b) / 2
    )


@watching_callbacks
def dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
) -> Any:
    """`scipy.integrate.dblquad`, as `quad` of `quad`."""
    callback, limits = (
        Callback(func, args),
        [Callback(f if callable(f) else lambda x, f=f: f) for f in (gfun, hfun)],
    )
    with contextlib.suppress(NoData):
        result = _original.dblquad(callback, plain(a), plain(b), *limits, (), epsabs, epsrel)
        if not (holds_tensor((a, b)) or any(f.uses_tensors for f in (callback, *limits))):
            return result

    def inner(x: Array) -> Array:
        return quad(
            callback.traced, *(f.traced(x) for f in limits), (x,), epsabs=epsabs, epsrel=epsrel
        )[0]

    return quad(inner, a, b, epsabs=epsabs, epsrel=epsrel)


class _Problem:
    """An initial value problem whose solution at any times can be given its derivative."""

    def __init__(
        self, f: Function, t0: Any, y0: Array, options: dict[str, Any], solve: Function | None
    ) -> None:
        """`solve(f)` runs the solver again. It is None if the inputs have no values yet."""
        self.layout = layout = Layout(y0)
        self.t0, self.y0 = _number(t0), layout.flat(y0)

        def field(t: Array, y: Array) -> Array:
            return co.broadcast_to(layout.flat(f(t, layout.rebuild(y))), y.shape)

        def visit(stand_in: Function) -> None:
            assert solve is not None
            solve(lambda t, y: layout.rebuild(stand_in(t, layout.flat(y))))

        first = [plain(x) if solve else co.Spec.of(x) for x in (self.t0, self.y0)]
        self.field, self.parameters = recorded(field, first, visit)
        rtol, atol = (
            np.min(options["rtol"]),
            np.resize(np.asarray(options["atol"], float), self.y0.size),
        )
        tighter = min(1, _LOOSEST / rtol) if rtol else 1
        self.method = Method(
            self.field,
            self.y0.size,
            len(self.parameters),
            options["method"],
            max(rtol * tighter, 1e-13),
            atol * tighter,
            options.get("max_step", np.inf),
            float(np.clip(1000 * rtol, 1e-4, Method.agreement)),
        )

    def at(self, times: Array, values: Array = None) -> Array:
        """y at `times`, a row for each. `values` are those rows as the solver found them."""
        times = joined([self.t0, times])
        if values is not None:
            flat = np.hstack([values.real, values.imag]) if values.dtype.kind == "c" else values
            values = np.vstack([plain(self.y0), flat])
        rows = self.method.flow(self.field, self.y0, times, self.parameters, values)[1:]
        half = self.y0.size // 2
        return (
            rows[:, :half] + 1j * rows[:, half:] if self.layout.specs[0].dtype.kind == "c" else rows
        )

    def refused(self, problem: str, value: Array) -> Array:
        return Refused(problem)(value, self.t0, self.y0, *self.parameters)


class _Ends:
    """A result at each of the solver's steps, while those are not known. Its ends can be read."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) < self._values.ndim and keys[0] is not ...:
            return _Ends(self._values[key])
        if not (isinstance(keys[-1], int) and keys[-1] in (0, -1)):
            self.__array__()
        return self._values[key]

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise co.UnsupportedError(
            "solve_ivp: under vmap and in graphs the number of steps is not known, so only the "
            "first and the last can be read, as in y[:, -1]. Pass t_eval."
        )


def _state(y0: Any) -> Array:
    y0 = array(y0)
    return cast(y0, np.result_type(y0.dtype, np.float64))


@watching_callbacks
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    """`scipy.integrate.solve_ivp`, differentiable in the times, in `y0` and in what `fun` uses."""
    args = () if args is None else tuple(args)
    callback, (t0, t1) = Rates(fun, args), t_span
    watched = [_event(f, args) for f in ([events] if callable(events) else events or ())]
    if callable(options.get("jac")):
        options["jac"] = Callback(options["jac"], args)

    if is_sparse(options.get("jac")) and involves_tensors(options["jac"]):
        options["jac"] = Sparse.of(options["jac"]).to_scipy()

    def solve(f: Function, vectorized: bool = False) -> Any:
        span, start, times = plain(((t0, t1), y0, t_eval))
        return _original.solve_ivp(
            f,
            span,
            start,
            method,
            times,
            dense_output,
            None if events is None else watched,
            vectorized,
            **plain(options),
        )

    result = None
    with contextlib.suppress(NoData):
        result = solve(callback, vectorized)
        if not (
            holds_tensor((t0, t1, y0, t_eval)) or any(f.uses_tensors for f in (callback, *watched))
        ):
            return result
    callback.check_memory()
    f = (lambda t, y: callback.traced(t, y[:, None])) if vectorized else callback.traced
    settings = {"method": method, "rtol": 1e-3, "atol": 1e-6} | options
    problem = _Problem(f, t0, _state(y0), settings, None if result is None else solve)
    if result is None:
        if watched:
            raise co.UnsupportedError("solve_ivp: under vmap and in graphs there can be no events.")
        times = _number([t0, t1] if t_eval is None else t_eval)
        sol = functools.partial(_interpolated, problem, None) if dense_output else None
        t, y = (_Ends(x) if t_eval is None else x for x in (times, problem.at(times).T))
        return scipy.optimize.OptimizeResult(t=t, y=y, sol=sol, success=True, status=0)
    if not result.success:
        failure = f"solve_ivp did not converge, so its result has no derivative: {result.message}"
        result.t, result.y, result.sol = (
            problem.refused(failure, result.t),
            problem.refused(failure, result.y),
            None,
        )
        return result

    end = _number(t1)
    for i, event in enumerate(watched):
        found = result.t_events[i]
        if len(found):
            result.t_events[i] = np.stack(
                [_crossing(problem, event, t, settings["rtol"]) for t in found]
            )
            result.y_events[i] = problem.at(result.t_events[i], result.y_events[i])
            if result.status == 1 and t_eval is None and found[-1] == result.t[-1]:
                end = result.t_events[i][-1]
    if t_eval is None:  # the steps in between are the solver's choice, and are held fixed
        result.t = joined([problem.t0, result.t[1:-1], end])
    elif holds_tensor(t_eval):
        result.t = _number(t_eval)[: len(result.t)]
    if len(result.t):
        result.y = problem.at(result.t, result.y.T).T
    result.sol = result.sol and functools.partial(_interpolated, problem, result.sol)
    return result


def _event(f: Function, args: Sequence[Any]) -> Callback:
    event = Callback(f, args)
    vars(event).update(
        {name: getattr(f, name) for name in ("terminal", "direction") if hasattr(f, name)}
    )
    return event


def _crossing(problem: _Problem, event: Callback, t: float, rtol: Any) -> Array:
    """The time of an event, as a root of the event's function along the solution."""
    tolerance = max(30 * np.max(rtol), 1e-4)
    return at_root(lambda t: event.traced(t, problem.at(t[None])[0]), np.array(t), 1.0, tolerance)


def _interpolated(problem: _Problem, sol: Any, t: Any) -> Array:
    t = _number(t)
    constant = co.stop_gradient(t).ravel()
    rows = problem.at(t.ravel(), None if sol is None or holds_tensor(constant) else sol(constant).T)
    return rows.T if t.ndim else rows[0]


@watching_callbacks
def odeint(func: Any, y0: Any, t: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
    """`scipy.integrate.odeint`, differentiable in the times, in `y0` and in what `func` uses."""
    given = inspect.signature(_original.odeint).bind(func, y0, t, args, *rest, **options).arguments
    options = {k: v for k, v in given.items() if k not in ("func", "y0", "t", "args")}
    callback, order = Rates(func, args), 1 if options.get("tfirst") else -1
    if options.get("Dfun"):
        options["Dfun"] = Callback(options["Dfun"], args)

    def solve(f: Function) -> Any:
        return _original.odeint(f, plain(y0), plain(t), **plain(options) | {"full_output": True})

    values = report = None
    with contextlib.suppress(NoData):
        values, report = solve(callback)
        if not (callback.uses_tensors or holds_tensor((y0, t))):
            return (values, report) if options.get("full_output") else values
    callback.check_memory()
    times = _number(t)
    settings = {
        name: 1.49012e-8 if options.get(name) is None else options[name]
        for name in ("rtol", "atol")
    }
    problem = _Problem(
        lambda *ty: callback.traced(*ty[::order]),
        times[0],
        with_rank(_state(y0), 1),
        settings | {"method": "LSODA", "max_step": options.get("hmax") or np.inf},
        report and (lambda f: solve(lambda *ty: f(*ty[::order]))),
    )
    if report and "successful" not in report["message"]:
        y = problem.refused(
            f"odeint did not converge, so its result has no derivative: {report['message']}", values
        )
    else:
        y = problem.at(times, values)
    return (y, report) if options.get("full_output") else y


@replaces(_original)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y, widths = _samples(y, x, dx, axis)
    return np.sum(widths * (y[..., 1:] + y[..., :-1]), -1) / 2


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Array, Array]:
    """The samples and the widths of the intervals between them, along the last axis."""
    y = np.moveaxis(array(y), axis, -1)
    if x is None:
        return y, dx * np.ones_like(y.real[..., 1:])
    return y, np.diff(array(x) if array(x).ndim == 1 else np.moveaxis(array(x), axis, -1))


@replaces(_original)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Array:
    if initial is not None:
        only_default("cumulative_trapezoid", initial=(float(initial), 0.0))
    y, widths = _samples(y, x, dx, axis)
    areas = widths * (y[..., 1:] + y[..., :-1]) / 2
    return np.moveaxis(
        np.cumulative_sum(areas, axis=-1, include_initial=initial is not None), -1, axis
    )


@replaces(_original)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    """The trapezoids, less the area between each and the parabola through three samples."""
    samples, h = _samples(y, x, dx, axis)
    total, count = trapezoid(y, x, dx, axis), operator.index(h.shape[-1])
    if count < 2:
        return total
    bends = np.diff(np.diff(samples) / h) / (h[..., 1:] + h[..., :-1])
    parabolas = np.minimum(np.arange(count) // 2 * 2, count - 2)
    return total - np.sum(bends[..., parabolas] * h**3, -1) / 6
