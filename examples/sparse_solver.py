"""A sparse solve, first as plain SciPy and then as an op of your own, with one factorization each.

Write the op when the solver is not SciPy's. Verify it with
`customops verify examples/sparse_solver.py`.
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


def plain_solve(theta: co.Array, b: co.Array) -> co.Array:
    """The short way: `co.traceable` differentiates this as it is."""
    system = convection_diffusion(len(b)) + scipy.sparse.diags_array(theta)
    return scipy.sparse.linalg.spsolve(system, b)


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
    n = 10_000
    theta, b = np.full(n, 0.5), np.sin(np.arange(n))
    ways = {
        "plain SciPy": co.traceable(plain_solve),
        "the op": SparseSolve(convection_diffusion(n)),
    }
    gradients = []
    for name, solve in ways.items():
        both = co.value_and_grad(lambda theta, solve=solve: np.sum(solve(theta, b) ** 2))
        with mock.patch("scipy.sparse.linalg.splu", wraps=scipy.sparse.linalg.splu) as splu:
            value, gradient = both(theta)
        print(f"{name}: value {value:.3f} and its gradient from {splu.call_count} factorization")
        assert splu.call_count == 1
        gradients.append(gradient)
    np.testing.assert_allclose(*gradients, atol=1e-12)
    print(co.verify(SparseSolve))


if __name__ == "__main__":
    main()
