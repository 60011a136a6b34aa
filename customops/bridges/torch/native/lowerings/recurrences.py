"""The special functions that a recurrence gives when their degree is a whole number."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .....core.errors import UnsupportedError
from ..programs import Result, contents, lowers, number
from .special import exprel, real

_HIGHEST_MOMENT, _TERMS = 8, 40


def _laguerre(k: int, p: Tensor, q: Tensor, alpha: Any, x: Tensor) -> Tensor:
    return ((2 * k + 1 + alpha - x) * p - (k + alpha) * q) / (k + 1)


def _gegenbauer(k: int, p: Tensor, q: Tensor, alpha: Any, x: Tensor) -> Tensor:
    return (2 * (k + alpha) * x * p - (k + 2 * alpha - 1) * q) / (k + 1)


def _jacobi(k: int, p: Tensor, q: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    s = 2 * k + a + b
    if not k:
        return ((s + 2) * x + a - b) / 2
    ahead = (s + 1) * ((s + 2) * s * x + (a - b) * (a + b)) * p
    return (ahead - 2 * (k + a) * (k + b) * (s + 2) * q) / (2 * (k + 1) * (s - k + 1) * s)


_STEPS: dict[str, Callable[..., Tensor]] = {
    "chebyt": lambda k, p, q, x: 2 * x * p - q if k else x,
    "chebyu": lambda k, p, q, x: 2 * x * p - q,
    "gegenbauer": _gegenbauer,
    "genlaguerre": lambda k, p, q, a, x: torch.where(a > -1, _laguerre(k, p, q, a, x), math.nan),
    "hermite": lambda k, p, q, x: 2 * (x * p - k * q),
    "hermitenorm": lambda k, p, q, x: x * p - k * q,
    "jacobi": _jacobi,
    "laguerre": lambda k, p, q, x: _laguerre(k, p, q, 0, x),
    "legendre": lambda k, p, q, x: _gegenbauer(k, p, q, 0.5, x),
}
"""The polynomial of degree k + 1, from p of degree k and q of degree k - 1."""


def _polynomial(step: Any, op: Any, out: Result, n: Tensor, *rest: Tensor) -> Tensor:
    degrees = contents(n)
    if degrees is None or not np.all(np.isfinite(degrees) & (degrees >= 0) & (degrees % 1 == 0)):
        raise UnsupportedError(
            "PyTorch has no counterpart of it, but for whole degrees of at least 0. Where it "
            "compiles, they must be constants."
        )
    arguments = [x.double() for x in real(*rest)]
    found = p = torch.ones_like(arguments[-1]).expand(out.shape)
    q = torch.zeros_like(arguments[-1])
    for k in range(int(degrees.max(initial=0))):
        p, q = step(k, p, q, *arguments), p
        found = torch.where(n == k + 1, p, found) if k + 1 in degrees else found
    return found


for _name, _step in _STEPS.items():
    lowers(f"special.eval_{_name}")(functools.partial(_polynomial, _step))


@lowers("special.hyp1f1")
def _moment(op: Any, out: Result, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """1F1(n; n + 1; x), in which the derivatives of exprel and of Box-Cox are written."""
    n, x = number(a), real(x)[0].double()
    if n not in range(1, _HIGHEST_MOMENT + 1) or number(b) != n + 1:
        raise UnsupportedError("PyTorch has no counterpart of it.")
    far, series = exprel(x), torch.ones_like(x)
    for k in range(2, int(n) + 1):  # by parts, which cancels where |x| < n
        far = k * (x.exp() - far) / x
    for k in range(_TERMS, 0, -1):
        series = 1 - series * x / (n + k)
    found = torch.where(x.abs() < n, x.exp() * series, far)
    return torch.where(x.exp().isinf(), math.inf, found).expand(out.shape)
