"""Functions of a matrix, and matrix equations."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ...ops import linalg as la
from ...ops.common.arguments import only_default
from ...ops.linalg import equations
from ...ops.linalg.common.matrices import adjoint, is_complex
from ...ops.linalg.powers import ExpmFrechet
from ..replacing import array
from ._arguments import matrix, replacement


@replacement
def expm(A: Any) -> Array:
    return la.expm(matrix(A, "expm", False))


@replacement
def expm_frechet(
    A: Any, E: Any, method: str | None = None, compute_expm: bool = True, check_finite: bool = True
) -> Any:
    a, e = (matrix(x, "expm_frechet", check_finite) for x in (A, E))
    return (la.expm(a), ExpmFrechet()(a, e)) if compute_expm else ExpmFrechet()(a, e)


@replacement
def sqrtm(A: Any, disp: bool = True, blocksize: int = 64) -> Any:
    a = matrix(A, "sqrtm", False)
    x = equations.Sqrtm()(a)
    return x if disp else (x, la.matrix_norm(x @ x - a) ** 2 / la.matrix_norm(a))


@replacement
def logm(A: Any, disp: bool = True) -> Any:
    a = matrix(A, "logm", False)
    x = equations.Logm()(a)
    return x if disp else (x, la.matrix_norm(la.expm(x) - a, ord=1) / la.matrix_norm(a, ord=1))


@replacement
def fractional_matrix_power(A: Any, t: Any) -> Array:
    a = matrix(A, "fractional_matrix_power", False)
    if not isinstance(t, co.Tensor) and t == int(t):
        return la.matrix_power(a, int(t))
    return la.expm(t * equations.Logm()(a))


def _even_and_odd(A: Any, unit: complex, what: str) -> tuple[Array, Array]:
    """cosh and sinh, or for the imaginary unit cos and sin."""
    a = matrix(A, what, False)
    ahead = la.expm(unit * a)
    if unit == 1j and not is_complex(a):
        return ahead.real, ahead.imag
    behind = la.expm(-unit * a)
    return (ahead + behind) / 2, (ahead - behind) / (2 * unit)


@replacement
def cosm(A: Any) -> Array:
    return _even_and_odd(A, 1j, "cosm")[0]


@replacement
def sinm(A: Any) -> Array:
    return _even_and_odd(A, 1j, "sinm")[1]


@replacement
def tanm(A: Any) -> Array:
    return la.solve(*_even_and_odd(A, 1j, "tanm"))


@replacement
def coshm(A: Any) -> Array:
    return _even_and_odd(A, 1, "coshm")[0]


@replacement
def sinhm(A: Any) -> Array:
    return _even_and_odd(A, 1, "sinhm")[1]


@replacement
def tanhm(A: Any) -> Array:
    return la.solve(*_even_and_odd(A, 1, "tanhm"))


@replacement
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    return equations.Sylvester()(array(a), array(b), array(q))


@replacement
def solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    return equations.lyapunov(*(matrix(x, "solve_continuous_lyapunov") for x in (a, q)))


solve_lyapunov = solve_continuous_lyapunov


@replacement
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Array:
    return equations.discrete_lyapunov(*(matrix(x, "solve_discrete_lyapunov") for x in (a, q)))


def _riccati(discrete: bool, what: str, e: Any, s: Any, *operands: Any) -> Array:
    only_default(what, e=(e, None), s=(s, None))
    a, b, q, r = (matrix(x, what, square=False) for x in operands)
    for weight in co.stop_gradient((q, r)):
        if not isinstance(weight, co.Tensor) and not np.allclose(weight, adjoint(weight)):
            raise co.InputError(f"{what}: q and r must be symmetric (Hermitian).")
    return equations.Riccati(discrete)(a, b, q, r)


@replacement
def solve_continuous_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
) -> Array:
    return _riccati(False, "solve_continuous_are", e, s, a, b, q, r)


@replacement
def solve_discrete_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
) -> Array:
    return _riccati(True, "solve_discrete_are", e, s, a, b, q, r)
