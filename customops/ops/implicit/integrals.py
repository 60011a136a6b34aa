"""The integral of f(x, p) from a to b. Its derivative by p is the integral of that of f."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.values import holds_tensor
from .branches import check_for_jumps
from .callbacks import Solution, SolverError, joined, partly, pieces, placed, sample

_ONE_BY_ONE = 4
"""Up to so many integrands get QUADPACK, which can extrapolate towards a singular end."""
_LOOSEST = 1e-6
_TOLERANCES = (1e-10, 1e-7)
"""The second is for an integrand whose rounding errors grow towards a singular end."""
_SCALAR = co.Spec(())


@co.register("implicit.integral")
class Integral(Solution):
    """An integral, which is the first input, with its derivative.

    The other inputs are a, b and the parameters of the recorded `integrand`, which gives a vector.
    """

    integrand: Any
    breaks: tuple[float, ...] = ()
    """Points at which the integrand is not smooth."""

    def jvp(self, ctx: co.Context, _: Array, da: Array, db: Array, *tangents: Array) -> Array:
        total = sum(
            value * d
            for value, d in zip(self._ends(ctx), (da, db), strict=True)
            if value is not None
        )
        parameters, needs = ctx.inputs[3:], ctx.needs_grad[3:]
        if not any(needs):
            return total
        directions = list(itertools.compress(tangents, needs))

        def change(x: Array, *values: Array) -> Array:
            f, moving = partly(functools.partial(self.integrand, x), values[: len(needs)], needs)
            return co.jvp(f, moving, values[len(needs) :])[1]

        return total + self._integrated(ctx, change, ctx.specs[0].size, *parameters, *directions)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        ends = [None if value is None else value @ g for value in self._ends(ctx)]
        parameters, needs = ctx.inputs[3:], ctx.needs_grad[3:]
        if not any(needs):
            return None, *ends, *placed((), needs)

        def pulled(x: Array, g: Array, *values: Array) -> Array:
            f, moving = partly(functools.partial(self.integrand, x), values, needs)
            return joined(co.vjp(f, *moving)[1](g))

        likes = list(itertools.compress(parameters, needs))
        total = self._integrated(ctx, pulled, sum(x.size for x in likes), g, *parameters)
        return None, *ends, *placed(pieces(total, likes), needs)

    def _ends(self, ctx: co.Context) -> list[Array | None]:
        """The slopes by a and b, where they are needed."""
        a, b, *parameters = ctx.inputs[1:]
        return [
            sign
            * np.where(np.isinf(x), 0, self.integrand(np.where(np.isinf(x), 1, x), *parameters))
            if needed
            else None
            for sign, x, needed in zip((-1, 1), (a, b), ctx.needs_grad[1:3], strict=True)
        ]

    def _integrated(self, ctx: co.Context, f: Any, size: int, *arguments: Array) -> Array:
        """The integral of `f(x, *arguments)`, which is a derivative of the integrand."""
        inputs, needs = ctx.inputs[1:], ctx.needs_grad[3:]
        derived, _ = co.closure(f, _SCALAR, *map(co.Spec.of, arguments))
        quadrature = Quadrature(derived, size, self.breaks, self.integrand, tuple(needs))
        value = quadrature(*co.stop_gradient((*inputs, *arguments)))
        return Integral(derived, self.breaks)(value, *inputs[:2], *arguments)

    @classmethod
    def variants(cls) -> Iterator[co.UserFunction]:
        def area(p: Array) -> Array:
            f, captured = co.closure(lambda x: np.cos(np.sin(p[0]) * x)[None], _SCALAR)
            inputs = np.array(0.0), np.sin(p[1]), *captured
            return cls(f)(Quadrature(f, 1)(*co.stop_gradient(inputs)), *inputs)

        yield sample(area)


@co.register("implicit.quadrature")
class Quadrature(co.UserFunction):
    """The integral of the recorded `integrand`, a vector of `size`. It has no derivative.

    Inputs: a, b, the parameters of `source`, and those of `integrand`.
    """

    integrand: Any
    size: int
    breaks: tuple[float, ...] = ()
    source: Any = None
    """The function of which `integrand` is a derivative, by the parameters that are `moving`."""
    moving: tuple[bool, ...] = ()

    def infer_outputs(self, *specs: co.Spec) -> co.Spec:
        return co.Spec(self.size)

    def forward(self, ctx: co.Context, a: Array, b: Array, *values: Array) -> Array:
        own, given = values[: len(self.moving)], values[len(self.moving) :]
        with np.errstate(all="ignore"):
            if self.source:
                visited = functools.partial(self._visited, float(a), float(b), own)
                check_for_jumps(self.source, (False, *self.moving), visited, own)
            f = self.integrand.repeated(_SCALAR, fixed=given)
            return np.asarray(self._quadrature(f, float(a), float(b), self.size), np.float64)

    @classmethod
    def variants(cls) -> Iterator[co.UserFunction]:
        return Integral.variants()

    def _inside(self, a: float, b: float) -> list[float] | None:
        return [x for x in self.breaks if min(a, b) < x < max(a, b)] or None

    def _visited(self, a: float, b: float, parameters: Sequence[Array]) -> list[list[Array]]:
        from scipy.integrate import quad_vec

        seen = []

        def f(x: float) -> Array:
            seen.append(x)
            return self.source(x, *parameters)

        quad_vec(f, a, b, epsrel=_LOOSEST, limit=200, points=self._inside(a, b))
        ends = [
            x + 1e-12 * (min(seen) + max(seen) - 2 * x) for x in (a, b) if math.isfinite(x + a + b)
        ]
        return [[np.float64(x)] for x in sorted(seen + ends)]

    def _quadrature(self, f: Any, a: float, b: float, size: int) -> Array:
        from scipy.integrate import quad, quad_vec

        f = functools.cache(f)
        for rtol in _TOLERANCES:
            options = {"epsabs": 1e-300, "epsrel": rtol, "points": self._inside(a, b)}
            if size > _ONE_BY_ONE:
                value, error = quad_vec(f, a, b, norm="max", limit=2000, **options)
            else:
                runs = [
                    quad(lambda x, i=i: f(x)[i], a, b, full_output=1, limit=500, **options)
                    for i in range(size)
                ]
                value, error = np.array([run[0] for run in runs]), max(run[1] for run in runs)
                error = np.inf if any("divergent" in str(run[3:]) for run in runs) else error
            if error <= _LOOSEST * np.abs(value).max():
                return value
        mass = quad(lambda x: np.abs(f(x)).max(), a, b, full_output=1, epsrel=1e-2, epsabs=0)[0]
        if not error <= _LOOSEST / 100 * abs(mass) < np.inf:
            raise SolverError(
                "the integral of the integrand's derivative does not converge. Is there a "
                "singularity whose place depends on what is being differentiated?"
            )
        return value


def integral(
    function: Any,
    value: Array,
    a: Array,
    b: Array,
    parameters: Sequence[Array],
    breaks: Sequence[float],
) -> Array:
    """`value`, with the derivative that it has as the integral of a recorded function."""
    limits = co.stop_gradient((a, b))
    finite = not holds_tensor(limits) and np.isfinite(limits).all()
    smooth = not breaks and function.switches([True] + [False] * len(parameters)) is None
    if not (holds_tensor((a, b)) and parameters and finite and smooth):
        return Integral(function, tuple(breaks))(value, a, b, *parameters)

    def mapped(u: Array) -> Array:
        """Between fixed limits, a singular end that moves does no harm. The cubic softens it."""
        return 6 * u * (1 - u) * (b - a) * function(a + (b - a) * u * u * (3 - 2 * u), *parameters)

    fixed, captured = co.closure(mapped, _SCALAR)
    return Integral(fixed)(value, np.array(0.0), np.array(1.0), *captured)
