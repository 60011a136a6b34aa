"""Flow in a lid-driven cavity, by explicit steps of the vorticity and a sparse Poisson solve."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg


def laplacian(n, dx, dy):
    second = sp.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(n, n))
    return (sp.kron(sp.eye(n), second) / dx**2 + sp.kron(second, sp.eye(n)) / dy**2).tocsc()


def apply_walls(omega, psi, lid, dx, dy):
    """Thom's formula, in place."""
    omega[0, :] = -2 * psi[1, :] / dy**2
    omega[-1, :] = -2 * psi[-2, :] / dy**2 - 2 * lid / dy
    omega[:, 0] = -2 * psi[:, 1] / dx**2
    omega[:, -1] = -2 * psi[:, -2] / dx**2


def upwind(velocity, behind, here, ahead, h):
    return np.where(velocity > 0, here - behind, ahead - here) * velocity / h


def kinetic_energy(parameters, n=12, steps=40, dt=0.005):
    """After `steps`. The parameters are the viscosity, the width, and the lid's speed and skew."""
    nu, width, speed, skew = parameters
    dx, dy = width / (n - 1), 1.0 / (n - 1)
    if nu * dt / min(dx, dy) ** 2 > 0.25:
        raise ValueError(f"unstable for a viscosity of {nu:.3g}")
    s = np.linspace(0, 1, n)
    lid = speed * np.sin(np.pi * s) * (1 + skew * s)
    solve = scipy.sparse.linalg.factorized(laplacian(n - 2, dx, dy))

    psi, omega, u, v = (np.zeros((n, n)) for _ in range(4))
    inner = np.s_[1:-1, 1:-1]
    for step in range(steps):
        apply_walls(omega, psi, lid * min(1.0, (step + 1) / 10), dx, dy)
        u[inner] = (psi[2:, 1:-1] - psi[:-2, 1:-1]) / (2 * dy)
        v[inner] = (psi[1:-1, :-2] - psi[1:-1, 2:]) / (2 * dx)

        w = omega.copy()
        west, east, south, north = w[1:-1, :-2], w[1:-1, 2:], w[:-2, 1:-1], w[2:, 1:-1]
        omega[inner] -= dt * upwind(u[inner], west, w[inner], east, dx)
        omega[inner] -= dt * upwind(v[inner], south, w[inner], north, dy)
        omega[inner] += nu * dt * (east - 2 * w[inner] + west) / dx**2
        omega[inner] += nu * dt * (north - 2 * w[inner] + south) / dy**2
        psi[inner] = solve(-omega[inner].ravel()).reshape(n - 2, n - 2)

    return 0.5 * np.trapezoid(np.trapezoid(u**2 + v**2, dx=dx), dx=dy)
