"""Three programs in plain NumPy and SciPy, from the folder `unedited`, differentiated unchanged."""

from collections.abc import Callable

import numpy as np
import scipy.optimize
from unedited import cavity_flow, finite_elements, gaussian_process

import customops as co


def checked_gradient(f: Callable[[co.Array], co.Array], x: co.Array) -> None:
    value, gradient = co.value_and_grad(co.traceable(f))(x)
    differences = [(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    np.testing.assert_allclose(value, f(x), rtol=1e-10)
    np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-7 * abs(value))
    print(
        f"{f.__name__} is {value:.5g}, with the gradient {np.array2string(gradient, precision=4)}"
    )


def main() -> None:
    checked_gradient(finite_elements.compliance, np.r_[3.0, 0.4, 0.3, np.linspace(1.2, 0.8, 8)])
    checked_gradient(cavity_flow.kinetic_energy, np.array([0.1, 1.3, 1.0, 0.2]))

    start = np.array([0.0, 0.5, 0.0, 1.0, -1.0, 0.0])
    checked_gradient(gaussian_process.objective, start)
    both = co.value_and_grad(co.traceable(gaussian_process.objective))
    fit = scipy.optimize.minimize(both, start, jac=True, method="L-BFGS-B")
    print(f"the fit finds a noise of {np.exp(fit.x[4]):.3f}, where the data have 0.1")
    assert 0.07 < np.exp(fit.x[4]) < 0.14


if __name__ == "__main__":
    main()
