"""Fit a damped oscillation with SciPy's optimizer, from a gradient and Hessian-vector products."""

import numpy as np
import scipy.optimize

import customops as co

TIMES = np.linspace(0, 6, 200)


def model(parameters: co.Array) -> co.Array:
    amplitude, decay, frequency, phase = parameters
    return amplitude * np.exp(-decay * TIMES) * np.cos(frequency * TIMES + phase)


def main() -> None:
    truth = np.array([2.0, 0.4, 3.0, 0.5])
    measured = model(truth) + np.random.default_rng(0).normal(scale=0.02, size=TIMES.size)

    def loss(parameters: co.Array) -> co.Array:
        return np.mean((model(parameters) - measured) ** 2)

    def hessian_times(parameters: co.Array, vector: co.Array) -> co.Array:
        return co.jvp(co.grad(loss), (parameters,), (vector,))[1]

    start = np.array([1.0, 0.2, 2.8, 0.0])
    fit = scipy.optimize.minimize(
        co.value_and_grad(loss), start, jac=True, hessp=hessian_times, method="trust-ncg"
    )
    # For least squares, the covariance of the estimate follows from the Hessian at the minimum.
    errors = np.sqrt(np.diag(2 * fit.fun / TIMES.size * np.linalg.inv(co.hessian(loss)(fit.x))))
    names = ["amplitude", "decay", "frequency", "phase"]
    for name, value, error, true in zip(names, fit.x, errors, truth, strict=True):
        print(f"{name:>9} = {value:.4f} ± {error:.4f}   (true: {true})")
    assert fit.success and np.all(np.abs(fit.x - truth) < 4 * errors)


if __name__ == "__main__":
    main()
