"""Name a kernel's fault, write and check an op, and differentiate a simulation as it is."""

import jax
import jax.numpy as jnp
import numpy as np
from rich.console import Console
from scipy.optimize import brentq

import customops as co


@jax.custom_vjp
def variance(x):
    """Stands for a kernel that works in bfloat16. Its backward divides by n, and not by n - 1."""
    return jnp.var(x.astype(np.float32), -1, ddof=1).astype(x.dtype)


def variance_backward(x, g):
    return (g[:, None] * 2 * (x - x.mean(-1, keepdims=True)) / x.shape[-1],)


variance.defvjp(lambda x: (variance(x), x), variance_backward)


@co.register("demo.softplus")
class Softplus(co.UserFunction):
    """log(1 + exp(beta x)) / beta, whose slope is 1 - exp(-beta y)."""

    beta: float = 1.0
    signature = "()->()"

    def forward(self, ctx: co.Context, x: co.Array) -> co.Array:
        return np.logaddexp(0, self.beta * x) / self.beta

    def backward(self, ctx: co.Context, g: co.Array) -> co.Array:
        (y,) = ctx.outputs
        return -g * np.expm1(-self.beta * y)


@co.register("demo.broken_softplus")
class BrokenSoftplus(Softplus):
    """The same op with a slip in the chain rule: beta is divided out once too often."""

    beta: float = 2.0

    def backward(self, ctx: co.Context, g: co.Array) -> co.Array:
        return super().backward(ctx, g) / self.beta


def orbit_radius(eccentricity):
    """Plain NumPy and SciPy: the mean distance on an orbit, from Kepler's equation."""
    radii = np.zeros(8)
    for i, time in enumerate(np.linspace(0.2, 3, 8)):
        angle = brentq(lambda a, t: a - eccentricity * np.sin(a) - t, 0, 4, args=(time,))
        radii[i] = 1 - eccentricity * np.cos(angle)
    return radii.mean()


def main() -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)

    console.rule("1. A bfloat16 kernel's gradient is 3% off, and the fault is named")
    report = co.check(variance, jax.random.normal(jax.random.key(0), (4, 32), jnp.bfloat16))
    console.print(report.summary)
    assert report.status == "failed" and report.findings[0].cause == "scale"

    console.rule("2. An op written in NumPy, checked against JAX and finite differences")
    op, x = co.create("demo.softplus", beta=2.0), np.array([-1.0, 0.0, 1.0])
    console.print(co.verify(op))
    console.print("gradient in NumPy:", co.grad(lambda x: np.sum(op(x)))(x))
    console.print("gradient in JAX:  ", jax.vmap(jax.grad(co.to_jax(op)))(x))

    console.rule("3. The same op with a slip in its gradient")
    report = co.check("demo.broken_softplus")
    console.print(report)
    assert report.status == "failed" and report.findings[0].cause == "scale"

    console.rule("4. Code that writes into arrays and calls SciPy, differentiated unedited")
    slope = co.grad(co.traceable(orbit_radius))(0.3)
    difference = (orbit_radius(0.3 + 1e-5) - orbit_radius(0.3 - 1e-5)) / 2e-5
    console.print(f"derivative {slope:.7f}, finite difference {difference:.7f}")
    assert np.isclose(slope, difference)


if __name__ == "__main__":
    main()
