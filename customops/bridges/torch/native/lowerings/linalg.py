"""Factorizations and solvers. They check nothing: where NumPy would raise, the result is NaN."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ....graphs import Function
from ... import internals
from ..programs import Result, lowers, run


def _unless(failed: Tensor, y: Tensor) -> Tensor:
    """`y`, with NaN for each matrix whose factorization failed."""
    return torch.where((failed != 0).reshape(*failed.shape, *[1] * 2), math.nan, y)


def _precise(out: Result, a: Tensor) -> Tensor:
    """A matrix in the precision of a result, real or complex as it is."""
    real = out.dtype.to_real()
    return a.to(real.to_complex() if a.is_complex() else real)


def _mirrored(a: Tensor, upper: bool) -> Tensor:
    """The Hermitian matrix that one triangle stands for."""
    strict = a.triu(1) if upper else a.tril(-1)
    return strict + strict.mH + torch.diag_embed(a.diagonal(0, -2, -1).real).to(a.dtype)


def _separated(w: Tensor, toward: float) -> Tensor:
    """Exact copies of a value moved by one last bit, which the rules' guard relies on."""
    copies = (w[..., None, :] == w[..., None]).tril(-1).any(-1) & (w != 0)
    return torch.where(copies, torch.nextafter(w, torch.full_like(w, toward)), w)


def _turn(pivots: Tensor) -> Any:
    """The factors that make each complex vector's pivot real, as LAPACK's are."""
    if not pivots.is_complex():
        return 1
    phase = torch.where(pivots == 0, 1, pivots.sgn()).conj()
    return torch.where(phase.real < 0, -phase, phase)


@lowers("linalg.refuse")
def _refuse(op: Any, out: Result, x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    """Compiled code cannot raise, so there the derivative that does not exist is NaN."""
    if op.stage != "value":
        return x.expand(out.shape)
    if internals.has_data(mask) and mask.any():
        op(*(tensor.numpy(force=True) for tensor in (x, mask, values)))
    return torch.where(mask.bool(), math.nan, x).expand(out.shape)


@lowers("linalg.hermitian")
def _hermitian(op: Any, out: Result, a: Tensor) -> Tensor:
    return _mirrored(a.to(out.dtype), op.UPLO == "U")


@lowers("linalg.det")
def _det(op: Any, out: Result, a: Tensor) -> Tensor:
    return torch.linalg.det(a.to(out.dtype))


@lowers("linalg.slogdet")
def _slogdet(op: Any, out: Sequence[Result], a: Tensor) -> Any:
    return torch.linalg.slogdet(a.to(out[0].dtype))


@lowers("linalg.inv")
def _inv(op: Any, out: Result, a: Tensor) -> Tensor:
    inverse, info = torch.linalg.inv_ex(a.to(out.dtype))
    return _unless(info, inverse)


def _factor(a: Tensor, upper: bool = False) -> Tensor:
    factor, info = torch.linalg.cholesky_ex(_mirrored(a, upper), upper=upper)
    return _unless(info, factor)


@lowers("linalg.cholesky")
def _cholesky(op: Any, out: Result, a: Tensor) -> Tensor:
    return _factor(a.to(out.dtype), op.upper)


def _on_columns(solve: Callable[..., Tensor], out: Result, a: Tensor, b: Tensor) -> Tensor:
    """PyTorch would take a stack of matrices with one more axis than `b` for a stack of vectors."""
    a, columns = out.cast(a, b if b.ndim > 1 else b.unsqueeze(-1))
    leading = torch.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    x = solve(a.expand(*leading, -1, -1), columns.expand(*leading, -1, -1))
    return x if b.ndim > 1 else x.squeeze(-1)


@lowers("linalg.solve")
def _solve(op: Any, out: Result, a: Tensor, b: Tensor) -> Tensor:
    return _on_columns(lambda *system: _unless(*torch.linalg.solve_ex(*system)[::-1]), out, a, b)


@lowers("linalg.solve_triangular")
def _solve_triangular(op: Any, out: Result, a: Tensor, b: Tensor) -> Tensor:
    options = {"upper": not op.lower, "unitriangular": op.unit_diagonal}
    return _on_columns(functools.partial(torch.linalg.solve_triangular, **options), out, a, b)


def _dense(band: Tensor, above: int = 0) -> Tensor:
    """The matrix that a band stands for. PyTorch has no solvers that work on the band itself."""
    (rows, n), places = band.shape[-2:], torch.arange(band.shape[-1], device=band.device)
    row = above + places[:, None] - places
    entries = band.gather(-2, row.clamp(0, rows - 1).expand(*band.shape[:-2], n, n))
    return torch.where((row >= 0) & (row < rows), entries, 0)


@lowers("linalg.solve_banded")
def _solve_banded(op: Any, out: Result, band: Tensor, b: Tensor) -> Tensor:
    a = _dense(band, op.above)
    return _solve(op, out, a.mH if op.adjoint else a, b)


@lowers("linalg.solveh_banded")
def _solveh_banded(op: Any, out: Result, band: Tensor, b: Tensor) -> Tensor:
    factor = _factor(_dense(band.to(out.dtype)))
    return _on_columns(lambda factor, b: torch.cholesky_solve(b, factor), out, factor, b)


@lowers("linalg.cholesky_banded")
def _cholesky_banded(op: Any, out: Result, band: Tensor) -> Tensor:
    (rows, n), band = band.shape[-2:], band.to(out.dtype)
    row = torch.arange(rows, device=band.device)[:, None] + torch.arange(n, device=band.device)
    entries = _factor(_dense(band)).gather(-2, row.clamp(max=n - 1).expand(out.shape))
    return torch.where(row < n, entries, band)  # LAPACK leaves the corner as it is


@lowers("linalg.lu_factor")
def _lu_factor(op: Any, out: Sequence[Result], a: Tensor) -> Any:
    lu, swaps, _ = torch.linalg.lu_factor_ex(a.to(out[0].dtype))
    return lu, swaps - 1


@lowers("linalg.row_order")
def _row_order(op: Any, out: Result, swaps: Tensor) -> Tensor:
    order = places = torch.arange(out.shape[-1], device=out.device)
    for i, j in enumerate(swaps.unbind()):
        order = order[torch.where(places == i, j, torch.where(places == j, i, places))]
    return order


@lowers("linalg.qr")
def _qr(op: Any, out: Sequence[Result], a: Tensor) -> Any:
    return torch.linalg.qr(a.to(out[0].dtype), "complete" if op.mode == "complete" else "reduced")


@lowers("linalg.eigvalsh")
def _eigvalsh(op: Any, out: Result, a: Tensor) -> Tensor:
    return torch.linalg.eigvalsh(_precise(out, a), op.UPLO)


@lowers("linalg.eigh", "linalg.eigh_by_driver")
def _eigh(op: Any, out: Sequence[Result], a: Tensor) -> Any:
    w, v = torch.linalg.eigh(_precise(out[0], a), op.UPLO)
    return _separated(w, math.inf), v * _turn(v[..., :1, :] if op.UPLO == "L" else v[..., -1:, :])


@lowers("linalg.eig")
def _eig(op: Any, out: Sequence[Result], a: Tensor) -> Any:
    return torch.linalg.eig(_precise(out[0], a))


@lowers("linalg.eigvals")
def _eigvals(op: Any, out: Result, a: Tensor) -> Tensor:
    return torch.linalg.eig(_precise(out, a))[0]  # in the order that the rule's own `eig` gives


@lowers("linalg.svdvals")
def _svdvals(op: Any, out: Result, a: Tensor) -> Tensor:
    return torch.linalg.svdvals(_precise(out, a))


@lowers("linalg.svd")
def _svd(op: Any, out: Sequence[Result], a: Tensor) -> Any:
    a = _precise(out[0], a)
    u, s, vh = torch.linalg.svd(_mirrored(a, False) if op.hermitian else a, op.full_matrices)
    if a.is_complex() and (k := s.shape[-1]):
        turn = _turn((vh.mH if a.shape[-2] >= a.shape[-1] else u)[..., :1, :k])
        u = torch.cat([u[..., :k] * turn, u[..., k:]], -1)
        vh = torch.cat([vh[..., :k, :] * turn.mH, vh[..., k:, :]], -2)
    return u, _separated(s, 0), vh


@lowers("linalg.legacy_svd")
def _legacy_svd(op: Any, out: Sequence[Result], a: Tensor) -> Any:
    u, s, vh = _svd(op, out, a)
    return s, u, vh.mH


@lowers("linalg.expm")
def _expm(op: Any, out: Result, a: Tensor) -> Tensor:
    return torch.linalg.matrix_exp(a.to(out.dtype).contiguous())


@lowers("linalg.legacy_lstsq")
def _legacy_lstsq(op: Any, out: Sequence[Result], b: Tensor, a: Tensor) -> Any:
    a, b = out[0].cast(a.expand(out[1].shape), b if b.ndim > 1 else b.unsqueeze(-1))
    (m, n), b = a.shape[-2:], b.expand(*a.shape[:-2], -1, -1)
    packed, scales = torch.geqrf(a if m >= n else a.mH)
    if m < n:
        y = torch.linalg.solve_triangular(packed[..., :m, :].mH, b, upper=False)
        return torch.ormqr(packed, scales, functional.pad(y, (0, 0, 0, n - m))), packed.mH
    c = torch.ormqr(packed, scales, b, transpose=True)
    x = torch.linalg.solve_triangular(packed[..., :n, :], c[..., :n, :], upper=True)
    return torch.cat([x, c[..., n:, :]], -2), packed


@lowers("linalg.eigh_function")
def _eigh_function(op: Any, out: Result, *inputs: Tensor) -> Tensor:
    """Not the op's "formula" for every back end, since it needs float64, which JAX may lack."""
    return run(_formula(op), inputs)[0]


@functools.lru_cache(maxsize=64)
def _formula(op: Any) -> Function:
    return Function.of(op.formula)
