"""Running a solver by its name, at once on arrays or later as an op."""

from __future__ import annotations

import functools
import importlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape
from .callbacks import Callback, Function, Layout, NoData, SolverError, plain, sample
from .jacobians import Jacobian

TOLERANCE = 1e-4
"""How far from a root, relative to its size, a solver may stop."""
OPTIMIZERS = """anderson bisect brent brenth brentq broyden1 broyden2 fixed_point fmin fmin_bfgs
    fmin_cg fmin_powell fminbound fsolve golden least_squares leastsq minimize minimize_scalar
    newton newton_krylov ridder root root_scalar toms748""".split()  # noqa: SIM905
KRYLOV = ("bicgstab", "cg", "cgs", "gcrotmk", "gmres", "lgmres", "minres", "tfqmr")
_NEWTON_STEPS, _HALVINGS, _ITERATIONS = 200, 40, 1000
_AIDS = ("M", "callback", "linear_solver", "inner_M", "jac_sparsity")
"""Options that only speed a solver up or watch it. They are not stored."""


def _newton(residual: Function, x0: Any, linear: Function | None) -> Any:
    """Newton's method. A step is halved until the next one, by the same Jacobian, is shorter."""
    layout = Layout(x0)
    x = layout.flat(x0)
    floor = min(np.abs(x).max(initial=0), 1) * layout.eps**0.5

    def flat(v: Array) -> Array:
        result = layout.flat(residual(layout.rebuild(v)))
        check_shape("the residual", result.shape, v.shape, "an equation for each unknown")
        return result

    function = None
    for _ in range(_NEWTON_STEPS):
        if function is None or function.outcomes:  # a recording without branches holds everywhere
            function, captured = co.closure(flat, x)
            values = plain(captured)
        jacobian = Jacobian(lambda x, f=function, p=values: f(x, *p), x, layout.eps, linear)
        if not jacobian.value.any():
            return layout.rebuild(x)
        step = jacobian.solve(jacobian.value, accuracy=1e-6)
        distance, size = np.abs(step).max(), np.abs(x).max(initial=floor)
        if distance <= layout.eps**0.6 * size:
            return layout.rebuild(x - step)
        for halvings in range(_HALVINGS):
            trial = x - step / 2**halvings
            with np.errstate(all="ignore"):
                following = jacobian.solve(plain(flat(trial)), accuracy=1e-2)
            if np.linalg.norm(following) < np.linalg.norm(step) * (1 - 2.0**-halvings / 4):
                break
            if distance <= TOLERANCE / 100 * size:  # rounding hides what is left
                return layout.rebuild(x)
        else:
            break
        x = trial
    raise SolverError(
        "Newton's method did not converge. Give a better x0, or a solver of your own."
    )


def _answer(result: Any, like: Any) -> Any:
    """A solver's solution in the form of `like`. It may come in a result object or with a flag."""
    if isinstance(result, tuple) and not isinstance(like, tuple | list):
        result = result[0]
    if not isinstance(like, dict) or type(result) is not dict:
        result = (
            result
            if hasattr(result, "_fields")
            else getattr(result, "x", getattr(result, "root", result))
        )
    layout = Layout(like)
    vector = layout.flat(plain(result))
    check_shape(
        "the solver's result", vector.shape, layout.flat(like).shape, "as many entries as x0"
    )
    return layout.rebuild(vector)


def on_vectors(solver: Function | None, like: Any) -> Function | None:
    """A user's `solver(operator, b)` as a solver for flat real vectors."""
    if solver is None:
        return None
    layout = Layout(like)
    form = layout.rebuild(np.zeros(layout.flat(like).shape))

    def solve(product: Function, b: Array) -> Array:
        system = _operator(lambda x: layout.rebuild(product(layout.flat(x))), form)
        return layout.flat(_answer(solver(system, layout.rebuild(b)), form))

    return solve


def _operator(matvec: Function, like: Any) -> Function:
    """For a vector, `matvec` as SciPy's LinearOperator, which can also be called."""
    from scipy.sparse.linalg import LinearOperator

    if getattr(like, "ndim", 0) != 1:
        return matvec
    return LinearOperator(like.shape * 2, lambda x: matvec(np.ravel(x)), dtype=like.dtype)


def difference(a: Any, b: Any, like: Any) -> Any:
    layout = Layout(like)
    first, second = layout.flat(a), layout.flat(b)
    check_shape("the function's result", first.shape, second.shape, "an entry for each unknown")
    return layout.rebuild(first - second)


def _root(f: Callback, x0: Any, solver: Any, linear_solver: Any = None) -> tuple[Any, None]:
    f(x0)  # shows whether Tensors are involved, and whether they have values
    if solver:
        return _answer(solver(f, x0), x0), None
    return _newton(f.traced, x0, on_vectors(linear_solver, x0)), None


def _fixed_point(f: Callback, x0: Any, solver: Any, linear_solver: Any = None) -> tuple[Any, None]:
    x, layout = f(x0), Layout(x0)
    if solver:
        return _answer(solver(f, x0), x0), None
    with np.errstate(all="ignore"):
        for _ in range(_ITERATIONS):
            before, x = layout.flat(x), f(x)
            change, size = (np.abs(v).max(initial=0) for v in (layout.flat(x) - before, before))
            if not change > TOLERANCE / 100 * size:
                break
    start = layout.rebuild(layout.flat(x if change <= size < np.inf else x0))
    linear = on_vectors(linear_solver, x0)
    return _newton(lambda x: difference(f.traced(x), x, x0), start, linear), None


def _linear_solve(f: Callback, b: Any, solver: Any) -> tuple[Any, None]:
    f(b)
    if solver:
        return _answer(solver(_operator(f, b), b), b), None
    return _newton(lambda x: difference(f.traced(x), b, b), difference(b, b, b), None), None


def _optimize(name: str, f: Callback, /, **given: Any) -> tuple[Any, Any]:
    given = {key: x[()] if isinstance(x, np.ndarray) else x for key, x in given.items()}
    result = getattr(importlib.import_module("scipy.optimize"), name)(f, **given)
    first = result[0] if isinstance(result, tuple) else result
    return getattr(first, "x", getattr(first, "root", first)), result


def krylov(name: str, f: Function, /, b: Array, **given: Any) -> tuple[Array, int]:
    f(b)  # a side of zeros needs no product, and it may use Tensors all the same
    solver = getattr(importlib.import_module("scipy.sparse.linalg"), name)
    return solver(_operator(f, b), b, **given)


def _quad(f: Callback, a: Array, b: Array, **given: Any) -> tuple[Any, Any]:
    from scipy.integrate import quad

    result = quad(f, a, b, **given)
    return (result[0], abs(result[1])), result


_METHODS: dict[str, Function] = {
    "root": _root,
    "fixed_point": _fixed_point,
    "linear_solve": _linear_solve,
    "scipy.integrate.quad": _quad,
    **{f"scipy.optimize.{name}": functools.partial(_optimize, name) for name in OPTIMIZERS},
    **{f"scipy.sparse.linalg.{name}": functools.partial(krylov, name) for name in KRYLOV},
}
"""Each takes a callback and options by name, and gives the solution and the solver's report."""


@co.register("implicit.search")
class Search(co.UserFunction):
    """What a solver finds. Another op gives that result its derivative.

    The inputs are the starting values, and then the parameters of each callback. All are flat, and
    a *form* is the Specs of a value in its own nesting.
    """

    method: str
    options: dict[str, Any]
    starts: tuple[tuple[str, Any], ...]
    """The name and the form of each option that is an input."""
    callbacks: tuple[tuple[str, Any, Any, int], ...]
    """The name, the recording, the form of the result and the number of parameters of each."""
    argument: Any
    solution: Any
    """The forms of a callback's argument, and of what is found."""

    def __post_init__(self) -> None:
        if self.method not in _METHODS:
            raise co.InputError(f"there is no solver {self.method!r}.")

    def infer_outputs(self, *specs: co.Spec) -> co.Spec:
        return co.Spec(Layout(self.solution).size)

    def forward(self, ctx: co.Context, *inputs: Array) -> Array:
        remaining, argument = iter(inputs), Layout(self.argument)
        given = {name: Layout(form).rebuild(next(remaining)) for name, form in self.starts}

        def pure(function: Any, form: Any, count: int) -> Callback:
            parameters, result = list(itertools.islice(remaining, count)), Layout(form)
            return Callback(lambda x: result.rebuild(function(argument.flat(x), *parameters)))

        given |= {name: pure(*rest) for name, *rest in self.callbacks}
        x, report = _METHODS[self.method](given.pop(""), **self.options | given)
        flags = [getattr(report, name, True) for name in ("success", "converged")]
        if not all(flags) or (type(report) is int and report):
            message = f"{self.method} reports a failure: {getattr(report, 'message', report)}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return np.array(Layout(self.solution).flat(x))

    def serialize(self) -> dict[str, Any]:
        if callable(self.options.get("solver")):
            raise co.SerializationError(
                f"{self.method}: a solver of your own is Python code, which a file cannot hold. "
                "Use the default solver or customops.scipy, or wrap the call in a registered op."
            )
        options = {name: x for name, x in self.options.items() if name not in _AIDS}
        return super().serialize() | {"options": options}

    @classmethod
    def variants(cls) -> Iterator[co.UserFunction]:
        def doubled(p: Array) -> Array:
            f = Callback(lambda x: (x - 2) * (2 + np.sin(p[0])))
            return p * run_solver("root", f, 0.0, {"x0": 0.0}, {"solver": None})[0]

        yield sample(doubled)


def run_solver(
    method: str,
    callback: Callback,
    like: Any,
    starts: dict[str, Any],
    options: dict[str, Any],
    solution: Any = None,
) -> tuple[Any, Any]:
    """The solution and the report of a solver, whose callbacks take a value `like` this.

    Under `vmap` and in graphs it runs later, inside an op. There the report is None, and the
    `starts` are the only options that may hold Tensors. `solution` is its form, if not `like`.
    """
    options = {name: plain(x) for name, x in options.items() if name not in starts}
    try:
        values = {name: plain(x) for name, x in starts.items()}
        return _METHODS[method](callback, **options, **values)
    except NoData:
        callback.uses_tensors = True
    layout, layouts = Layout(like), {name: Layout(x) for name, x in starts.items()}
    inputs, callbacks = [layouts[name].flat(x) for name, x in starts.items()], []
    for name, f in {"": callback, **options}.items():
        if isinstance(f, Callback):
            if name == "hessp":
                raise NoData("Under vmap and in graphs, minimize takes hess but not hessp.")
            function, form, captured = _recording(f, layout)
            callbacks.append((name, function, form, len(captured)))
            inputs += captured
            options.pop(name, None)
    forms = tuple((name, each.form) for name, each in layouts.items())
    found = layout if solution is None else Layout(solution)
    search = Search(method, options, forms, tuple(callbacks), layout.form, found.form)
    return found.rebuild(search(*co.stop_gradient(inputs))), None


def _recording(f: Callback, argument: Layout) -> tuple[Any, Any, list[Array]]:
    results = []

    def flat(v: Array) -> Array:
        result = f.traced(argument.rebuild(v))
        result = result.toarray() if hasattr(result, "toarray") else result
        results.append(Layout(result))
        return results[0].flat(result)

    function, captured = co.closure(flat, co.Spec(argument.size))
    return function, results[0].form, captured
