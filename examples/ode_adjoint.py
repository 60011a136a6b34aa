"""Fitting an ODE: first through plain `solve_ivp`, and then an op with its adjoint written out."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.integrate

import customops as co


def pendulum(y: co.Array, parameters: co.Array) -> co.Array:
    """The rate of change of a damped pendulum's angle and angular velocity."""
    (angle, velocity), (stiffness, damping) = y, parameters
    return np.stack([velocity, -stiffness * np.sin(angle) - damping * velocity])


@co.traceable
def swing(start: co.Array, parameters: co.Array) -> co.Array:
    """The short way to the state at time 1."""
    accuracy = {"rtol": 1e-9, "atol": 1e-9}
    solution = scipy.integrate.solve_ivp(
        lambda t, y: pendulum(y, parameters), (0, 1), start, **accuracy
    )
    return solution.y[:, -1]


@co.register("examples.pendulum")
class Swing(co.UserFunction):
    """The state at time `duration` of y' = f(y, p), from y(0) = start.

    The adjoint a obeys a' = -a df/dy, with a(duration) = g. The gradient for `start` is a(0), and
    that for p is the integral of a df/dp.
    """

    duration: float = 1.0
    tolerance: float = 1e-9

    signature = "(2),(2)->(2)"
    # The adjoint differentiates the equation, not the solver's steps, so the two agree only as far
    # as the solver is accurate. `rtol` tells the verifier how far that is.
    checks = co.Checks(dtypes=("float64",), order=1, rtol=1e-5)

    def forward(self, ctx: co.Context, start: co.Array, parameters: co.Array) -> co.Array:
        solution = self._integrate(lambda t, y: pendulum(y, parameters), start, 0, self.duration)
        ctx.state = solution.sol
        return solution.y[:, -1]

    def backward(self, ctx: co.Context, g: co.Array) -> tuple[co.Array, co.Array]:
        stiffness, damping = ctx.inputs[1]

        def rate(t: float, state: co.Array) -> list[float]:
            (angle, velocity), (a, b) = ctx.state(t), state[:2]
            return [b * stiffness * np.cos(angle), b * damping - a, b * np.sin(angle), b * velocity]

        # The equation is linear, so solve it for a cotangent of size 1 and scale the result.
        size = np.max(np.abs(g)) or 1.0
        end = self._integrate(rate, np.append(g / size, [0, 0]), self.duration, 0).y[:, -1]
        return size * end[:2], size * end[2:]

    def _integrate(self, rate: Callable[..., Any], y: co.Array, first: float, last: float) -> Any:
        accuracy = {"rtol": self.tolerance, "atol": self.tolerance}
        return scipy.integrate.solve_ivp(
            rate, (first, last), y, "DOP853", dense_output=True, **accuracy
        )

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[co.Array, ...]]:
        yield rng.uniform(-1, 1, 2), rng.uniform(0.5, 2, 2)


def main() -> None:
    start = np.array([1.0, 0.0])

    # Recover the parameters from one observed state, by Newton's method.
    truth = np.array([2.0, 0.3])
    observed, estimate = swing(start, truth), np.array([1.5, 0.1])
    for _ in range(5):
        slopes = co.jacobian(swing, argnums=1)(start, estimate)
        estimate -= np.linalg.solve(slopes, swing(start, estimate) - observed)
    print("recovered stiffness and damping:", estimate)
    np.testing.assert_allclose(estimate, truth, rtol=1e-6)

    print(co.verify(Swing(), start, truth))
    by_hand, short = (co.jacobian(f, (0, 1))(start, truth) for f in (Swing(), swing))
    np.testing.assert_allclose(short, by_hand, rtol=1e-6)


if __name__ == "__main__":
    main()
