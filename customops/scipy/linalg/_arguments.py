"""Arguments as `scipy.linalg` reads them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import scipy.linalg

from customops import Array

from ...ops.common.layout import with_rank
from ...ops.common.values import floating
from ...ops.linalg.common.matrices import as_columns, from_columns, matrices
from ..replacing import array, replaces

replacement = replaces(scipy.linalg)


def matrix(a: Any, what: str, check_finite: bool = True, square: bool = True) -> Array:
    """Floating matrices. A number or a vector gains axes in front."""
    return matrices(with_rank(floating(array(a, check_finite)), 2), what, square)


def on_columns(solver: Callable[[Array], Array], b: Any, check_finite: bool = True) -> Array:
    """Apply a solver for matrices of right-hand sides to `b`, which is one vector if it is 1-D."""
    b = with_rank(array(b, check_finite), 1)
    return from_columns(solver(as_columns(b, b)), b)
