"""`scipy.sparse` for Tensors. A matrix is differentiable in its stored values."""

import scipy.sparse as _original

from ..replacing import falling_back_on as _falling_back_on
from . import linalg as linalg
from ._constructors import (
    block_array,
    block_diag,
    bmat,
    coo_array,
    coo_matrix,
    csc_array,
    csc_matrix,
    csr_array,
    csr_matrix,
    dia_array,
    dia_matrix,
    diags,
    diags_array,
    dok_array,
    dok_matrix,
    hstack,
    issparse,
    isspmatrix,
    kron,
    kronsum,
    lil_array,
    lil_matrix,
    spdiags,
    tril,
    triu,
    vstack,
)

__all__ = [
    "block_array",
    "block_diag",
    "bmat",
    "coo_array",
    "coo_matrix",
    "csc_array",
    "csc_matrix",
    "csr_array",
    "csr_matrix",
    "dia_array",
    "dia_matrix",
    "diags",
    "diags_array",
    "dok_array",
    "dok_matrix",
    "hstack",
    "issparse",
    "isspmatrix",
    "kron",
    "kronsum",
    "lil_array",
    "lil_matrix",
    "spdiags",
    "tril",
    "triu",
    "vstack",
]
__getattr__ = _falling_back_on(_original)
