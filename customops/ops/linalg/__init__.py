"""Linear algebra under `numpy.linalg`'s names. `np.linalg.*` on Tensors routes here.

In the derivations, ^H is the conjugate transpose, * the elementwise product, dX a tangent and gX
a cotangent. A backward rule is the adjoint of the differential under <X, Y> = Re tr(X^H Y).
"""

from .determinants import det, slogdet
from .eigen import eig, eigh, eigvals, eigvalsh
from .hermitian_functions import eigh_function
from .least_squares import legacy_lstsq, lstsq
from .norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from .orthogonal import qr
from .polar_form import polar
from .powers import expm, matrix_power
from .pseudoinverse import pinv
from .singular import legacy_svd, svd, svdvals
from .systems import cholesky, inv, solve, solve_triangular

__all__ = [
    "cholesky",
    "cond",
    "det",
    "eig",
    "eigh",
    "eigh_function",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "legacy_lstsq",
    "legacy_svd",
    "lstsq",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "norm",
    "pinv",
    "polar",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "vector_norm",
]
