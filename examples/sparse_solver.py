"""A sparse solver whose backward reuses the factorization of its forward.

Verify it with `customops verify examples/sparse_solver.py`.
"""

from collections.abc import Iterator
from typing import Any, Self
from unittest import mock

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import customops as co


def convection_diffusion(n: int) -> Any:
    """A non-symmetric tridiagonal matrix."""
    return scipy.sparse.diags_array([-1.4, 3.0, -0.6], offsets=[-1, 0, 1], shape=(n, n)).tocsc()


@co.register("examples.sparse_solve")
class SparseSolve(co.UserFunction):
    """x = solve(K + diag(theta), b), for a fixed sparse K.

    Differentiating A x = b gives A dx = db - x dtheta. So with A^T l = g, the gradient for b is l
    and that for theta is -l x.
    """

    matrix: Any
    checks = co.Checks(domain={"theta": co.domains.positive}, order=2)

    @property
    def signature(self) -> str:
        n = self.matrix.shape[0]
        return f"({n}),({n})->({n})"

    def forward(self, ctx: co.Context, theta: co.Array, b: co.Array) -> co.Array:
        system = self.matrix + scipy.sparse.diags_array(theta, dtype=np.float64)
        ctx.state = scipy.sparse.linalg.splu(system.tocsc())
        return ctx.state.solve(b.astype(np.float64)).astype(np.result_type(theta, b))

    def backward(self, ctx: co.Context, g: co.Array) -> tuple[co.Array, co.Array]:
        (theta, _), (x,) = ctx.inputs, ctx.outputs
        if ctx.higher_order:  # the factorization hides its dependence on theta; an op does not
            adjoint = type(self)(self.matrix.T)(theta, g)
        else:
            adjoint = ctx.state.solve(g.astype(np.float64), trans="T")
        return -adjoint * x, adjoint

    def serialize(self) -> dict[str, Any]:
        csc = self.matrix.tocsc()
        return {"data": csc.data, "indices": csc.indices, "indptr": csc.indptr, "shape": csc.shape}

    @classmethod
    def deserialize(cls, state: dict[str, Any], version: int) -> Self:
        parts = state["data"], state["indices"], state["indptr"]
        return cls(scipy.sparse.csc_array(parts, shape=state["shape"], copy=True))

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield cls(convection_diffusion(5))


def main() -> None:
    print(co.verify(SparseSolve))

    n = 10_000
    solve = SparseSolve(convection_diffusion(n))
    theta, b = np.full(n, 0.5), np.sin(np.arange(n))

    def loss(theta: co.Array) -> co.Array:
        return np.sum(solve(theta, b) ** 2)

    with mock.patch("scipy.sparse.linalg.splu", wraps=scipy.sparse.linalg.splu) as splu:
        value, gradient = co.value_and_grad(loss)(theta)
    print(f"{n} unknowns: value {value:.3f} and its gradient from {splu.call_count} factorization")
    assert splu.call_count == 1

    step = 1e-6
    slope = (loss(theta + step) - loss(theta - step)) / (2 * step)
    np.testing.assert_allclose(gradient.sum(), slope, rtol=1e-6)


if __name__ == "__main__":
    main()
