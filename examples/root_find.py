"""A root find that is differentiated implicitly: its backward calls `co.vjp` on the equation."""

import numpy as np
import scipy.optimize

import customops as co


def residual(anomaly: co.Array, mean_anomaly: co.Array, eccentricity: co.Array) -> co.Array:
    """Kepler's equation, which is zero at the eccentric anomaly."""
    return anomaly - eccentricity * np.sin(anomaly) - mean_anomaly


@co.register("examples.kepler")
class Kepler(co.UserFunction):
    """The x at which r(x, p) = 0.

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
    kepler, mean_anomaly, eccentricity = Kepler(), 1.2, 0.6
    print(co.verify(kepler, mean_anomaly, eccentricity))

    root = kepler(mean_anomaly, eccentricity)
    first = co.grad(kepler)(mean_anomaly, eccentricity)
    second = co.hessian(kepler)(mean_anomaly, eccentricity)
    print(f"root {root:.6f}, first derivative {first:.6f}, second {second:.6f}")
    np.testing.assert_allclose(first, 1 / (1 - eccentricity * np.cos(root)))
    np.testing.assert_allclose(second, -eccentricity * np.sin(root) * first**3)


if __name__ == "__main__":
    main()
