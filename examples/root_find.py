"""A root that is differentiated at the solution, in three ways from the shortest to the longest."""

from collections.abc import Callable

import numpy as np
import scipy.optimize

import customops as co


def residual(anomaly: co.Array, mean_anomaly: co.Array, eccentricity: co.Array) -> co.Array:
    """Kepler's equation, which is zero at the eccentric anomaly."""
    return anomaly - eccentricity * np.sin(anomaly) - mean_anomaly


@co.traceable
def by_scipy(mean_anomaly: co.Array, eccentricity: co.Array) -> co.Array:
    """Plain SciPy."""
    bracket = mean_anomaly - 1, mean_anomaly + 1
    return scipy.optimize.brentq(residual, *bracket, (mean_anomaly, eccentricity))


def by_any_solver(mean_anomaly: co.Array, eccentricity: co.Array) -> co.Array:
    """The equation, and a solver of your own that sees only plain arrays."""

    def iterate(f: Callable[[co.Array], co.Array], x: co.Array) -> co.Array:
        for _ in range(100):
            x = x - f(x)
        return x

    return co.ops.implicit.root(residual, 0.0, mean_anomaly, eccentricity, solver=iterate)


@co.register("examples.kepler")
class Kepler(co.UserFunction):
    """The x at which r(x, p) = 0, as an op that can be verified and saved.

    Differentiating gives dx = -(dr/dp dp) / (dr/dx), so the gradient for p is the pullback of
    -g / (dr/dx) through r. None of the solver's iterations is differentiated, and since the
    backward is made of transforms, every higher derivative follows.
    """

    signature = "(),()->()"
    vectorized = False  # brentq takes one equation, so the engine loops over arrays
    checks = co.Checks(
        domain={"eccentricity": co.domains.interval(0, 0.9)}, dtypes=("float64",), order=2
    )

    def forward(self, ctx: co.Context, mean_anomaly: co.Array, eccentricity: co.Array) -> co.Array:
        bracket = mean_anomaly - 1, mean_anomaly + 1
        return scipy.optimize.brentq(residual, *bracket, (mean_anomaly, eccentricity), xtol=1e-300)

    def backward(self, ctx: co.Context, g: co.Array) -> tuple[co.Array, ...]:
        (root,) = ctx.outputs
        slope = co.grad(residual)(root, *ctx.inputs)
        _, pullback = co.vjp(lambda *parameters: residual(root, *parameters), *ctx.inputs)
        return pullback(-g / slope)


def main() -> None:
    point = _, eccentricity = 1.2, 0.6
    for solve in (by_scipy, by_any_solver, Kepler()):
        root, first, second = solve(*point), co.grad(solve)(*point), co.hessian(solve)(*point)
        print(f"root {root:.6f}, first derivative {first:.6f}, second {second:.6f}")
        np.testing.assert_allclose(first, 1 / (1 - eccentricity * np.cos(root)))
        np.testing.assert_allclose(second, -eccentricity * np.sin(root) * first**3)
    print(co.verify(Kepler(), *point))


if __name__ == "__main__":
    main()
