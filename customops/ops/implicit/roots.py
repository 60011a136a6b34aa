"""The solution of r(x, p) = 0, differentiated at the solution.

From J dx + r_p dp = 0, with J = r_x, a tangent is dx = -J^-1 r_p dp and a gradient is
gp = -r_p^T J^-T g. Solving with J is an op too, so there are derivatives of every order, and all
of them use one factorization.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape
from ..common.values import holds_tensor, stacked
from .callbacks import (
    Callback,
    Function,
    Layout,
    NoData,
    Solution,
    SolverError,
    computed,
    partly,
    placed,
    plain,
)
from .jacobians import Jacobian

TOLERANCE = 1e-4
"""How far from a root, relative to its size, a solver may stop."""
_NEWTON_STEPS, _HALVINGS, _ITERATIONS = 200, 40, 1000


class _Root(Solution):
    residual: Any
    jacobian: Any
    """The checked Jacobian, as a function of the plain point and parameters."""

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        (x,), parameters, needs = ctx.outputs, ctx.inputs[1:], ctx.needs_grad[1:]
        weights = _Inverse(self, True)(g, x, *parameters)
        f, moving = partly(functools.partial(self.residual, x), parameters, needs)
        return None, *placed(co.vjp(f, *moving)[1](-weights), needs)

    def jvp(self, ctx: co.Context, _: Array, *tangents: Array) -> Array:
        (x,), parameters, needs = ctx.outputs, ctx.inputs[1:], ctx.needs_grad[1:]
        f, moving = partly(functools.partial(self.residual, x), parameters, needs)
        change = co.jvp(f, moving, list(itertools.compress(tangents, needs)))[1]
        return _Inverse(self, False)(-change, x, *parameters)


class _Inverse(co.UserFunction):
    """y = J^-1 b, or J^-T b. Backward: gb is the other one of g, and J gets -gb y^T or -y gb^T."""

    root: _Root
    transposed: bool

    def infer_outputs(self, b: co.Spec, *specs: co.Spec) -> co.Spec:
        return b

    def forward(self, ctx: co.Context, b: Array, *point: Array) -> Array:
        return self.root.jacobian(*point).solve(b, self.transposed)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        (y,), point, needs = ctx.outputs, ctx.inputs[1:], ctx.needs_grad[1:]
        gb = _Inverse(self.root, not self.transposed)(g, *point)
        left, right = (y, gb) if self.transposed else (gb, y)

        def pulled(x: Array, *parameters: Array) -> Array:
            return co.vjp(lambda x: self.root.residual(x, *parameters), x)[1](left)[0]

        f, moving = partly(pulled, point, needs)
        return gb, *placed(co.vjp(f, *moving)[1](-right) if moving else (), needs)


def at_root(
    residual: Function,
    x: Any,
    start: Any = 0.0,
    tolerance: float = TOLERANCE,
    linear: Function | None = None,
) -> Any:
    """The constant `x`, with the derivative that it has as a root of `residual`.

    `start` is where the solver began. `linear` solves with the Jacobian, as in `Jacobian`.
    """
    layout = Layout(x)
    point, start = layout.flat(x), co.stop_gradient(start)
    reach = 1.0 if holds_tensor(start) else np.abs(Layout(start).flat(start)).max(initial=0)

    def flat(v: Array) -> Array:
        result = layout.flat(residual(layout.rebuild(v)))
        check_shape("the residual", result.shape, v.shape, "an equation for each unknown")
        return result

    function, captured = co.closure(flat, co.Spec.of(point) if holds_tensor(point) else point)
    eps = max(
        [layout.eps, *(float(np.finfo(p.dtype).eps) for p in captured if p.dtype.kind in "fc")]
    )

    @co.reuse
    def jacobian(x: Array, *parameters: Array) -> Jacobian:
        found = Jacobian(lambda x: function(x, *parameters), x, layout.eps, linear)
        nudged = [
            (p * (1 + 2 * (i % 3 + 1) * np.finfo(p.dtype).eps)) if p.dtype.kind in "fc" else p
            for i, p in enumerate(parameters)
        ]
        found.check(max(tolerance, 3 * eps**0.5), reach, function(x, *nudged))
        return found

    return layout.rebuild(_Root(function, jacobian)(point, *captured)) if captured else x


def run_solver(run: Function, callback: Callback, like: Any, *starts: Any) -> tuple[Any, Any]:
    """`run(callback, *starts)`, which gives a solution shaped `like` this and a report, on arrays.

    Under `vmap` and in graphs it runs later, inside an op. There the report is None.
    """
    try:
        return run(callback, *map(plain, starts))
    except NoData:
        callback.uses_tensors = True
    layout, results = Layout(like), []
    layouts = list(map(Layout, starts))

    def flat(v: Array) -> Array:
        result = callback.traced(layout.rebuild(v))
        results.append(Layout(result))
        return results[0].flat(result)

    spec = co.Spec.of(layout.flat(like))
    function, captured = co.closure(flat, spec)

    def later(*inputs: Array) -> Array:
        given, parameters = inputs[: len(starts)], inputs[len(starts) :]
        pure = Callback(lambda x: results[0].rebuild(function(layout.flat(x), *parameters)))
        return layout.flat(run(pure, *map(Layout.rebuild, layouts, given))[0])

    flattened = map(Layout.flat, layouts, starts)
    return layout.rebuild(computed(later, spec.shape, *flattened, *captured)), None


def _newton(residual: Function, x0: Any, linear: Function | None) -> Any:
    """Newton's method. A step is halved until the next one, by the same Jacobian, is shorter."""
    layout = Layout(x0)
    x = layout.flat(x0)
    floor = min(np.abs(x).max(initial=0), 1) * layout.eps**0.5

    def flat(v: Array) -> Array:
        result = layout.flat(residual(layout.rebuild(v)))
        check_shape("the residual", result.shape, v.shape, "an equation for each unknown")
        return result

    for _ in range(_NEWTON_STEPS):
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


def _start(x0: Any) -> Any:
    """A list of numbers is one vector."""
    is_vector = isinstance(x0, list) and all(
        np.ndim(x) == 0 and not isinstance(x, dict) for x in x0
    )
    layout = Layout(x0 := stacked(x0) if is_vector else x0)
    return layout.rebuild(layout.flat(x0))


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


def _on_vectors(solver: Function | None, like: Any) -> Function | None:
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


def _difference(a: Any, b: Any, like: Any) -> Any:
    layout = Layout(like)
    first, second = layout.flat(a), layout.flat(b)
    check_shape("the function's result", first.shape, second.shape, "an entry for each unknown")
    return layout.rebuild(first - second)


def root(
    residual: Function,
    x0: Any,
    *args: Any,
    solver: Function | None = None,
    linear_solver: Function | None = None,
    tolerance: float = TOLERANCE,
) -> Any:
    """The x near `x0` with `residual(x, *args) = 0`, differentiated at that x.

    `solver(f, x0)` finds it, where `f(x)` is the residual on plain arrays. The default is Newton's
    method. `linear_solver(operator, b)` solves with the Jacobian or its transpose. A derivative
    raises if x is further from a root than `tolerance`, relative to its size.
    """
    x0, callback = _start(x0), Callback(residual, args)
    linear = _on_vectors(linear_solver, x0)

    def run(f: Callback, x0: Any) -> tuple[Any, None]:
        f(x0)  # shows whether Tensors are involved, and whether they have values
        return _answer(solver(f, x0), x0) if solver else _newton(f.traced, x0, linear), None

    x, _ = run_solver(run, callback, x0, x0)
    return at_root(callback.traced, x, x0, tolerance, linear) if callback.uses_tensors else x


def fixed_point(
    f: Function,
    x0: Any,
    *args: Any,
    solver: Function | None = None,
    linear_solver: Function | None = None,
    tolerance: float = TOLERANCE,
) -> Any:
    """The x with `f(x, *args) = x`, differentiated at that x. The options are those of `root`.

    `solver(f, x0)` gets the map itself. The default iterates it, and ends with Newton's method.
    """
    x0, callback = _start(x0), Callback(f, args)
    layout, linear = Layout(x0), _on_vectors(linear_solver, x0)

    def run(f: Callback, x0: Any) -> tuple[Any, None]:
        x = f(x0)
        if solver:
            return _answer(solver(f, x0), x0), None
        with np.errstate(all="ignore"):
            for _ in range(_ITERATIONS):
                before, x = layout.flat(x), f(x)
                change, size = (np.abs(v).max(initial=0) for v in (layout.flat(x) - before, before))
                if not change > TOLERANCE / 100 * size:
                    break
        x = x if change <= size < np.inf else x0
        return _newton(
            lambda x: _difference(f.traced(x), x, x0), layout.rebuild(layout.flat(x)), linear
        ), None

    x, _ = run_solver(run, callback, x0, x0)
    if not callback.uses_tensors:
        return x
    return at_root(lambda x: _difference(callback.traced(x), x, x0), x, x0, tolerance, linear)


def linear_solve(
    matvec: Function,
    b: Any,
    *args: Any,
    solver: Function | None = None,
    tolerance: float = TOLERANCE,
) -> Any:
    """The x with `matvec(x, *args) = b`, for a linear `matvec`, differentiated at that x.

    `solver(operator, b)` solves on plain arrays, and for derivatives also gets the transpose. For
    a vector the operator is SciPy's LinearOperator, so `scipy.sparse.linalg.cg` will do.
    """
    b, callback = _start(b), Callback(matvec, args)

    def run(f: Callback, b: Any) -> tuple[Any, None]:
        f(b)
        if solver:
            return _answer(solver(_operator(f, b), b), b), None
        zero = _difference(b, b, b)
        return _newton(lambda x: _difference(f.traced(x), b, b), zero, None), None

    x, _ = run_solver(run, callback, b, b)
    if not (callback.uses_tensors or holds_tensor(b)):
        return x
    return linear_root(callback.traced, x, b, solver, tolerance)


def linear_root(matvec: Function, x: Any, b: Any, solver: Function | None, tolerance: float) -> Any:
    """The constant `x`, with the derivative that it has as the solution of `matvec(x) = b`."""
    return at_root(
        lambda x: _difference(matvec(x), b, b), x, 0.0, tolerance, _on_vectors(solver, b)
    )
