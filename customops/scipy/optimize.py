"""`scipy.optimize` for Tensors. SciPy solves, and the result is differentiated at the solution."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize as _original

import customops as co
from customops import Array

from ..ops.common.arguments import only_default
from ..ops.common.layout import with_rank
from ..ops.common.values import cast, floating, holds_tensor
from ..ops.implicit.callbacks import Callback, Function, Refused, plain
from ..ops.implicit.minima import Constraint, at_minimum
from ..ops.implicit.roots import at_root
from ..ops.implicit.solvers import run_solver
from .replacing import array, falling_back_on
from .side_effects import watching_callbacks

__all__ = [
    "anderson",
    "bisect",
    "brent",
    "brenth",
    "brentq",
    "broyden1",
    "broyden2",
    "curve_fit",
    "fixed_point",
    "fmin",
    "fmin_bfgs",
    "fmin_cg",
    "fmin_powell",
    "fminbound",
    "fsolve",
    "golden",
    "least_squares",
    "leastsq",
    "minimize",
    "minimize_scalar",
    "newton",
    "newton_krylov",
    "ridder",
    "root",
    "root_scalar",
    "toms748",
]
__getattr__ = falling_back_on(_original)

_SPREAD = ("fixed_point", "newton", "least_squares")
"""The solvers that unpack any sequence of `args`. The others unpack only a tuple."""
_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


class _Call:
    """A call of one of SciPy's solvers, with its arguments by name."""

    def __init__(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.name, self.solver = name, getattr(_original, name)
        self.given = dict(inspect.signature(self.solver).bind(*args, **kwargs).arguments)
        extra, named = self.given.pop("args", ()), self.given.pop("kwargs", None) or {}
        spread = name in _SPREAD or name.startswith("fmin_") or isinstance(extra, tuple)
        extra = tuple(extra) if spread else (extra,)
        self.callback = Callback(self.given.pop(next(iter(self.given))), extra, **named)
        self.given |= self.given.pop("kw", {})
        for key in ("fprime", "fprime2", "jac", "hess", "hessp", "Dfun"):
            if callable(self.given.get(key)):
                self.given[key] = Callback(self.given[key], extra, **named)

    def solve(self, like: Any, *starts: str) -> tuple[Any, Any]:
        """The solution and SciPy's result. `starts` name the arguments that may vary under vmap."""
        varying = {name: self.given[name] for name in starts if self.given.get(name) is not None}
        return run_solver(f"scipy.optimize.{self.name}", self.callback, like, varying, self.given)

    def value(self, x: Array) -> Array:
        """The callback's result, without the derivatives that it may return beside it."""
        result = self.callback.traced(x)
        flagged = any(self.given.get(key) is True for key in ("jac", "fprime", "fprime2"))
        return array(result[0] if flagged else result)

    def refused(self, report: Any, x: Array, /, **known: Any) -> Any:
        """A dict of results, whose floating fields are among the `known` or have no derivative."""
        report = _promised() if report is None else report
        for key, value in report.items():
            refuse = Refused(f"{self.name}: the field {key!r} of the result has no derivative.")
            if (
                isinstance(value, np.ndarray | np.inexact | float)
                and np.result_type(value).kind in "fc"
            ):
                report[key] = refuse(value, x)
            elif key in ("hess_inv", "jac", "final_simplex", "v", "constr", "allvecs"):
                report[key] = None
        report.update(known)
        return report


def _promised() -> Any:
    """The result of a solver that runs later. It warns then if it does not succeed."""
    return _original.OptimizeResult(success=True, converged=True, message="", flag="converged")


def _solver(finish: Callable[[_Call], Any], name: str = "") -> Function:
    """Decorator: a stand-in for one of SciPy's solvers, from a function of the parsed call."""
    name = name or finish.__name__

    def solver(*args: Any, **kwargs: Any) -> Any:
        return finish(_Call(name, args, kwargs))

    solver.__name__ = solver.__qualname__ = name
    solver.__doc__ = getattr(_original, name).__doc__
    return watching_callbacks(solver)


def _start(call: _Call, *names: str) -> list[Array]:
    return [
        floating(array(call.given[name])) for name in names if call.given.get(name) is not None
    ] or [np.array(1.0)]


def _reported(x: Array, result: Any) -> Any:
    """A root with what `full_output` puts beside it."""
    if not isinstance(result, tuple):
        return x
    if hasattr(result, "_replace"):
        return result._replace(root=x)
    result[1].root = x
    return x, result[1]


def _bracketing(call: _Call) -> Any:
    x, result = call.solve(0.0, "a", "b")
    if not call.callback.uses_tensors:
        return result
    _needs_values(call, result)
    return _reported(at_root(call.value, x, _start(call, "a", "b")), result)


def _needs_values(call: _Call, result: Any) -> None:
    if result is None:
        only_default(
            f"Under vmap and in graphs, {call.name}",
            full_output=(bool(call.given.get("full_output")), False),
        )


bisect, brenth, brentq, ridder, toms748 = (
    _solver(_bracketing, name) for name in ("bisect", "brenth", "brentq", "ridder", "toms748")
)


@_solver
def newton(call: _Call) -> Any:
    (x0,) = _start(call, "x0")
    x, result = call.solve(x0, "x0", "x1")
    if not call.callback.uses_tensors:
        return result
    _needs_values(call, result)
    # An array is as many equations of one unknown, whose Jacobian is diagonal.
    linear = "diagonal" if x0.size > 1 else None
    return _reported(at_root(call.value, x, x0, linear=linear), result)


@_solver
def root_scalar(call: _Call) -> Any:
    x, result = call.solve(0.0, "bracket", "x0", "x1")
    if call.callback.uses_tensors:
        result = _promised() if result is None else result
        result.root = at_root(call.value, x, _start(call, "bracket", "x0"))
    return result


@_solver
def fixed_point(call: _Call) -> Any:
    (x0,) = _start(call, "x0")
    x, result = call.solve(x0, "x0")
    return at_root(lambda x: call.value(x) - x, x, x0) if call.callback.uses_tensors else result


@_solver
def fsolve(call: _Call) -> Any:
    x0 = _start(call, "x0")[0].ravel()
    x, result = call.solve(x0, "x0")
    if not call.callback.uses_tensors:
        return result
    _needs_values(call, result)
    x = at_root(call.value, x, x0)
    if not isinstance(result, tuple):
        return x
    return x, call.refused(result[1], x, fvec=call.value(x).ravel()), *result[2:]


@_solver
def root(call: _Call) -> Any:
    (x0,) = _start(call, "x0")
    keeps_shape = str(call.given.get("method", "hybr")).lower() not in ("hybr", "lm")
    x, result = call.solve(x0 if keeps_shape else x0.ravel(), "x0")
    if not call.callback.uses_tensors:
        return result
    x = at_root(call.value, x, x0)
    return call.refused(result, x, x=x, fun=with_rank(call.value(x), x.ndim))


def _box(bounds: Any, size: int, in_pairs: bool) -> tuple[Array, Array] | None:
    """The lower and the upper bounds as vectors."""
    if bounds is None:
        return None
    if isinstance(bounds, _original.Bounds):
        bounds = bounds.lb, bounds.ub
    elif in_pairs:
        bounds = [
            [end if pair[i] is None else pair[i] for pair in bounds]
            for i, end in enumerate((-np.inf, np.inf))
        ]
    low, high = (co.broadcast_to(cast(array(side), np.float64), (size,)) for side in bounds)
    return low, high


def _constraints(call: _Call) -> list[Constraint]:
    """The constraints on Tensors. Those that SciPy gets are changed to give plain arrays."""
    given = call.given.get("constraints") or ()
    found, passed = [], []
    for item in given if isinstance(given, list | tuple) else [given]:
        if isinstance(item, dict):
            stripped = {
                key: Callback(item[key], item.get("args", ()))
                for key in ("fun", "jac")
                if callable(item.get(key))
            }
            found.append(
                Constraint(stripped["fun"], 0.0, 0.0 if item["type"].lower() == "eq" else np.inf)
            )
            item = {"type": item["type"], **stripped}
        elif isinstance(item, _original.LinearConstraint):
            found.append(Constraint(Callback(lambda x, a=item.A: a @ x), item.lb, item.ub))
        else:
            found.append(Constraint(Callback(item.fun), array(item.lb), array(item.ub)))
            item = copy.copy(item)
            item.fun, item.lb, item.ub = found[-1].function, plain(item.lb), plain(item.ub)
            item.jac, item.hess = (Callback(f) if callable(f) else f for f in (item.jac, item.hess))
        passed.append(item)
    if passed:
        call.given["constraints"] = passed
    return found


def _moves(call: _Call, constraints: Sequence[Constraint] = ()) -> bool:
    limits = [call.given.get("bounds"), call.given.get("f_scale"), *(c[1:] for c in constraints)]
    return holds_tensor(limits) or any(
        f.uses_tensors for f in (call.callback, *(c.function for c in constraints))
    )


@_solver
def minimize(call: _Call) -> Any:
    x0, constraints = with_rank(_start(call, "x0")[0], 1), _constraints(call)
    x, result = call.solve(x0, "x0")
    if not _moves(call, constraints):
        return result

    def objective(x: Array) -> Array:
        return call.value(x).reshape(())

    x = at_minimum(objective, x, x0, _box(call.given.get("bounds"), x0.size, True), constraints)
    return call.refused(result, x, x=x, fun=objective(x))


@_solver
def minimize_scalar(call: _Call) -> Any:
    x, result = call.solve(0.0, "bracket")
    if not _moves(call):
        return result
    box = _box(call.given.get("bounds"), 1, False)
    x = at_minimum(lambda x: call.value(x[0]).reshape(()), array(x).reshape(1), 1.0, box)[0]
    return call.refused(result, x, x=x, fun=call.value(x))


def _only_the_minimizer(call: _Call) -> None:
    flags = {name: (bool(call.given.get(name)), False) for name in ("full_output", "retall")}
    only_default(call.name, **flags)


def _minimizing_a_number(call: _Call) -> Any:
    x, result = call.solve(0.0, "brack", "x1", "x2")
    ends = [call.given[name] for name in ("x1", "x2") if name in call.given]
    if not (_moves(call) or holds_tensor(ends)):
        return result
    _only_the_minimizer(call)
    box = _box(ends or None, 1, False)
    return at_minimum(lambda x: call.value(x[0]).reshape(()), array(x).reshape(1), 1.0, box)[0]


def _minimizing_a_vector(call: _Call) -> Any:
    x0 = _start(call, "x0")[0].ravel()
    x, result = call.solve(x0, "x0")
    if not _moves(call):
        return result
    _only_the_minimizer(call)
    return at_minimum(lambda x: call.value(x).reshape(()), x, x0)


brent, fminbound, golden = (
    _solver(_minimizing_a_number, name) for name in ("brent", "fminbound", "golden")
)
fmin, fmin_bfgs, fmin_cg, fmin_powell = (
    _solver(_minimizing_a_vector, name) for name in ("fmin", "fmin_bfgs", "fmin_cg", "fmin_powell")
)


def _nonlinear(call: _Call) -> Any:
    (x0,) = _start(call, "xin")
    x, result = call.solve(x0, "xin")
    return at_root(call.value, x, x0) if call.callback.uses_tensors else result


anderson, broyden1, broyden2, newton_krylov = (
    _solver(_nonlinear, name) for name in ("anderson", "broyden1", "broyden2", "newton_krylov")
)


@_solver
def leastsq(call: _Call) -> Any:
    x0 = _start(call, "x0")[0].ravel()
    x, result = call.solve(x0, "x0")
    if not _moves(call):
        return result
    _only_the_minimizer(call)
    return at_minimum(lambda x: _cost(call.value(x), {}), x, x0), result and result[1]


def _cost(residuals: Array, options: dict[str, Any]) -> Array:
    loss, scale = options.get("loss", "linear"), options.get("f_scale", 1.0)
    if callable(loss):
        raise co.UnsupportedError(f"least_squares on Tensors has the losses {list(_LOSSES)}.")
    return scale**2 / 2 * np.sum(_LOSSES[loss](np.square(residuals / scale)))


@_solver
def least_squares(call: _Call) -> Any:
    x0 = with_rank(_start(call, "x0")[0], 1)
    x, result = call.solve(x0, "x0")
    if not _moves(call):
        return result
    box = _box(call.given.get("bounds"), x0.size, False)
    x = at_minimum(lambda x: _cost(call.value(x), call.given), x, x0, box)
    residuals = with_rank(call.value(x), 1)
    return call.refused(result, x, x=x, fun=residuals, cost=_cost(residuals, call.given))


@watching_callbacks
def curve_fit(
    f: Any, xdata: Any, ydata: Any, p0: Any = None, sigma: Any = None, *rest: Any, **options: Any
) -> Any:
    """`scipy.optimize.curve_fit`. The parameters have a derivative, unlike their covariance."""
    given = (
        inspect.signature(_original.curve_fit)
        .bind(f, xdata, ydata, p0, sigma, *rest, **options)
        .arguments
    )
    given = dict(given) | given.pop("kwargs", {})
    given.pop("kwargs", None)
    model = Callback(given.pop("f"))
    if callable(given.get("jac")):
        given["jac"] = Callback(given["jac"])
    passed = functools.wraps(f)(lambda *args: model(*args))  # SciPy counts the parameters
    best, spread, *reports = _original.curve_fit(
        passed, **{key: plain(value) for key, value in given.items()}
    )
    if not (model.uses_tensors or holds_tensor(given)):
        return best, spread, *reports
    only_default(
        "curve_fit", full_output=(bool(reports), False), nan_policy=(given.get("nan_policy"), None)
    )
    sigma = array(1.0 if sigma is None else sigma)

    def cost(p: Array) -> Array:
        misfit = f(array(xdata) if isinstance(xdata, list | tuple) else xdata, *p) - array(ydata)
        white = (
            np.linalg.solve(np.linalg.cholesky(sigma), misfit)
            if sigma.ndim == 2
            else misfit / sigma
        )
        return _cost(white, given)

    best = at_minimum(cost, best, 1.0, _box(given.get("bounds"), best.size, False))
    return best, Refused("curve_fit: the covariance has no derivative.")(spread, best)
