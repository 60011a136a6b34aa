"""The solution of r(x, p) = 0, differentiated at the solution.

From J dx + r_p dp = 0, with J = r_x, a tangent is dx = -J^-1 r_p dp and a gradient is
gp = -r_p^T J^-T g. Solving with J is an op too, so there are derivatives of every order, and all
of them use one factorization.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape
from ..common.values import holds_tensor, stacked
from .callbacks import Callback, Function, Layout, Shared, Solution, partly, placed, sample
from .jacobians import Jacobian
from .solvers import TOLERANCE, difference, on_vectors, run_solver


@co.register("implicit.root")
class Root(Shared, Solution):
    """A root of the recorded `residual`, which is the first input, with its derivative."""

    residual: Any
    eps: float
    """The rounding unit of the unknown."""
    tolerance: float
    reach: float
    """The size of the solver's start."""
    linear: Any = None
    """A solver for the Jacobian, as in `Jacobian`. A function is only an aid, and is not stored."""

    @functools.cached_property
    def jacobian(self) -> Function:
        """The checked Jacobian, as a function of the plain point and parameters."""
        settings = self.residual, self.eps, self.tolerance, self.reach, self.linear
        return co.reuse(functools.partial(_checked_jacobian, *settings))

    def serialize(self) -> dict[str, Any]:
        return super().serialize() | {"linear": None if callable(self.linear) else self.linear}

    @classmethod
    def variants(cls) -> Iterator[co.UserFunction]:
        yield sample(lambda p: root(lambda x: x**3 + 2 * x + np.sin(x[::-1]) - p, np.zeros(2)))

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        (x,), parameters, needs = ctx.outputs, ctx.inputs[1:], ctx.needs_grad[1:]
        weights = Inverse(self, True)(g, x, *parameters)
        f, moving = partly(functools.partial(self.residual, x), parameters, needs)
        return None, *placed(co.vjp(f, *moving)[1](-weights), needs)

    def jvp(self, ctx: co.Context, _: Array, *tangents: Array) -> Array:
        (x,), parameters, needs = ctx.outputs, ctx.inputs[1:], ctx.needs_grad[1:]
        f, moving = partly(functools.partial(self.residual, x), parameters, needs)
        change = co.jvp(f, moving, list(itertools.compress(tangents, needs)))[1]
        return Inverse(self, False)(-change, x, *parameters)


@co.register("implicit.inverse")
class Inverse(co.UserFunction):
    """y = J^-1 b, or J^-T b. Backward: gb is the other one of g, and J gets -gb y^T or -y gb^T."""

    root: Root
    transposed: bool

    def infer_outputs(self, b: co.Spec, *specs: co.Spec) -> co.Spec:
        return b

    def forward(self, ctx: co.Context, b: Array, *point: Array) -> Array:
        return self.root.jacobian(*point).solve(b, self.transposed)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        (y,), point, needs = ctx.outputs, ctx.inputs[1:], ctx.needs_grad[1:]
        gb = Inverse(self.root, not self.transposed)(g, *point)
        left, right = (y, gb) if self.transposed else (gb, y)

        def pulled(x: Array, *parameters: Array) -> Array:
            return co.vjp(lambda x: self.root.residual(x, *parameters), x)[1](left)[0]

        f, moving = partly(pulled, point, needs)
        return gb, *placed(co.vjp(f, *moving)[1](-right) if moving else (), needs)

    @classmethod
    def variants(cls) -> Iterator[co.UserFunction]:
        yield sample(co.grad(lambda p: root(lambda x: x**3 + x - p[0] * p[1], 0.0)))


def _checked_jacobian(
    residual: Function, eps: float, tolerance: float, reach: float, linear: Any, *point: Array
) -> Jacobian:
    x, *parameters = point
    found = Jacobian(lambda x: residual(x, *parameters), x, eps, linear)
    units = [float(np.finfo(p.dtype).eps) if p.dtype.kind in "fc" else 0 for p in parameters]
    nudged = [
        p * (1 + 2 * (i % 3 + 1) * unit) if unit else p
        for i, (p, unit) in enumerate(zip(parameters, units, strict=True))
    ]
    found.check(max(tolerance, 3 * max(eps, *units) ** 0.5), reach, residual(x, *nudged))
    return found


def at_root(
    residual: Function,
    x: Any,
    start: Any = 0.0,
    tolerance: float = TOLERANCE,
    linear: Function | str | None = None,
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
    op = Root(function, layout.eps, float(tolerance), float(reach), linear)
    return layout.rebuild(op(point, *captured)) if captured else x


def _start(x0: Any) -> Any:
    """A list of numbers is one vector."""
    is_vector = isinstance(x0, list) and all(
        np.ndim(x) == 0 and not isinstance(x, dict) for x in x0
    )
    layout = Layout(x0 := stacked(x0) if is_vector else x0)
    return layout.rebuild(layout.flat(x0))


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
    options = {"solver": solver, "linear_solver": linear_solver}
    x, _ = run_solver("root", callback, x0, {"x0": x0}, options)
    linear = on_vectors(linear_solver, x0)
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
    options = {"solver": solver, "linear_solver": linear_solver}
    x, _ = run_solver("fixed_point", callback, x0, {"x0": x0}, options)
    linear = on_vectors(linear_solver, x0)
    if not callback.uses_tensors:
        return x
    return at_root(lambda x: difference(callback.traced(x), x, x0), x, x0, tolerance, linear)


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
    x, _ = run_solver("linear_solve", callback, b, {"b": b}, {"solver": solver})
    if not (callback.uses_tensors or holds_tensor(b)):
        return x
    return linear_root(callback.traced, x, b, solver, tolerance)


def linear_root(matvec: Function, x: Any, b: Any, solver: Function | None, tolerance: float) -> Any:
    """The constant `x`, with the derivative that it has as the solution of `matvec(x) = b`."""
    return at_root(lambda x: difference(matvec(x), b, b), x, 0.0, tolerance, on_vectors(solver, b))
