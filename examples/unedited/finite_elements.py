"""Plane-stress finite elements: a clamped plate with a load on its tip, in quadrilaterals."""

from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.linalg import spsolve

GAUSS = [(xi / np.sqrt(3), eta / np.sqrt(3)) for xi in (-1, 1) for eta in (-1, 1)]


@dataclass
class Material:
    young: float
    poisson: float
    D: np.ndarray = field(init=False)

    def __post_init__(self):
        nu = self.poisson
        self.D = self.young / (1 - nu**2) * np.array([[1, nu, 0], [nu, 1, 0], [0, 0, (1 - nu) / 2]])


def make_mesh(nx, ny, length, taper):
    x, y = np.meshgrid(np.linspace(0, length, nx + 1), np.linspace(-0.5, 0.5, ny + 1))
    y *= 1 - taper * x / length
    nodes = np.column_stack((x.ravel(), y.ravel()))
    elements = []
    for j in range(ny):
        for i in range(nx):
            n = j * (nx + 1) + i
            elements.append([n, n + 1, n + nx + 2, n + nx + 1])
    return nodes, np.array(elements, dtype=int)


def element_stiffness(coords, D, thickness):
    ke = np.zeros((8, 8))
    for xi, eta in GAUSS:
        dN = 0.25 * np.array(
            [[eta - 1, 1 - eta, 1 + eta, -1 - eta], [xi - 1, -1 - xi, 1 + xi, 1 - xi]]
        )
        J = dN.dot(coords)
        detJ = np.linalg.det(J)
        if detJ <= 0:
            raise ValueError("inverted element")
        dNdx = np.linalg.solve(J, dN)
        B = np.zeros((3, 8))
        B[0, 0::2] = B[2, 1::2] = dNdx[0]
        B[1, 1::2] = B[2, 0::2] = dNdx[1]
        ke += B.T @ D @ B * detJ * thickness
    return ke


def assemble(nodes, elements, material, thickness):
    rows, cols = np.empty((2, len(elements), 64), dtype=int)
    data = np.empty((len(elements), 64))
    for e, connectivity in enumerate(elements):
        dofs = np.ravel([[2 * n, 2 * n + 1] for n in connectivity])
        rows[e], cols[e] = np.repeat(dofs, 8), np.tile(dofs, 8)
        data[e] = element_stiffness(nodes[connectivity], material.D, thickness[e]).flatten()
    size = 2 * len(nodes)
    return coo_matrix((data.ravel(), (rows.ravel(), cols.ravel())), shape=(size, size)).tocsr()


def compliance(design, nx=4, ny=2):
    """The work done by the load. `design` is length, taper, Poisson's ratio and the thicknesses."""
    length, taper, poisson, *thickness = design
    nodes, elements = make_mesh(nx, ny, length, taper)
    K = assemble(nodes, elements, Material(100.0, poisson), thickness)

    f = np.zeros(K.shape[0])
    f[2 * np.flatnonzero(np.isclose(nodes[:, 0], length)) + 1] = -1 / (ny + 1)
    clamped = np.repeat(nodes[:, 0] == 0, 2)
    free = np.where(~clamped)[0]
    u = np.zeros_like(f)
    u[free] = spsolve(K[free][:, free], f[free])
    return float(f.dot(u))
