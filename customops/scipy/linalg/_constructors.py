"""Matrices with a structure, made from their distinct entries."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

import customops as co
from customops import Array

from ...ops import linalg as la
from ...ops.common.arguments import check_shape
from ...ops.common.values import conj
from ...ops.index.taking import take
from ...ops.linalg.common.matrices import column, in_double, matrices, row
from ..replacing import array
from ._arguments import on_columns, replacement


def _arranged(constructor: Callable[..., Array], *parts: Any) -> Array:
    """SciPy arranges the entries' numbers, and the entries follow them. Number 0 is a zero."""
    values = [array(part) for part in parts]
    if not all(co.dims.is_static(x.shape) for x in values):
        raise co.UnsupportedError("The constructors of scipy.linalg need sizes that are ints.")
    starts = itertools.accumulate((x.size for x in values), initial=1)
    numbers = [n + np.arange(x.size).reshape(x.shape) for n, x in zip(starts, values, strict=False)]
    entries = np.concatenate([np.zeros(1, bool), *values], axis=None)
    return take(entries, constructor(*numbers).astype(np.intp))


@replacement
def toeplitz(c: Any, r: Any = None) -> Array:
    return _arranged(scipy.linalg.toeplitz, c, conj(array(c)) if r is None else r)


@replacement
def hankel(c: Any, r: Any = None) -> Array:
    return _arranged(scipy.linalg.hankel, *([c] if r is None else [c, r]))


@replacement
def circulant(c: Any) -> Array:
    return _arranged(scipy.linalg.circulant, c)


@replacement
def block_diag(*arrs: Any) -> Array:
    return _arranged(scipy.linalg.block_diag, *arrs)


@replacement
def leslie(f: Any, s: Any) -> Array:
    return _arranged(scipy.linalg.leslie, f, s)


@replacement
def convolution_matrix(a: Any, n: int, mode: str = "full") -> Array:
    return _arranged(lambda a: scipy.linalg.convolution_matrix(a, n, mode), a)


@replacement
def diagsvd(s: Any, M: int, N: int) -> Array:
    return _arranged(lambda s: scipy.linalg.diagsvd(s, M, N), s)


@replacement
def companion(a: Any) -> Array:
    a = array(a)
    first = -a[..., 1:] / a[..., :1]
    return leslie(first, np.ones_like(first[..., 1:])) if first.shape[-1] != 1 else row(first)


@replacement
def fiedler(a: Any) -> Array:
    a = array(a)
    return np.abs(column(a) - row(a))


@replacement
def khatri_rao(a: Any, b: Any) -> Array:
    a, b = matrices(array(a), "khatri_rao"), matrices(array(b), "khatri_rao")
    check_shape("khatri_rao: b", b.shape[-1:], a.shape[-1:], "as many columns as a")
    blocks = a[..., :, None, :] * b[..., None, :, :]
    return blocks.reshape(*blocks.shape[:-3], a.shape[-2] * b.shape[-2], a.shape[-1])


def _toeplitz_of(c_or_cr: Any) -> Array:
    return toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else toeplitz(c_or_cr)


@replacement
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Array:
    return on_columns(lambda b: la.solve(in_double(_toeplitz_of(c_or_cr)), b), b, check_finite)


@replacement
def matmul_toeplitz(c_or_cr: Any, x: Any, check_finite: bool = False, workers: Any = None) -> Array:
    return on_columns(lambda x: in_double(_toeplitz_of(c_or_cr)) @ x, x, check_finite)
