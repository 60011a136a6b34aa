"""SciPy's special functions that PyTorch has for real numbers, or that follow from those."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, special
from torch.nn import functional

from .....core.errors import UnsupportedError
from ..programs import Result, lowers
from .elementwise import as_ufunc

_SAME_NAME = """
    digamma entr erf erfc erfcx erfinv expit gammainc gammaincc gammaln log_ndtr logit ndtri xlog1py
    xlogy
"""


def _ndtr(x: Tensor) -> Tensor:
    return torch.special.erfc(x * -math.sqrt(0.5)) / 2  # PyTorch's own cancels in the lower tail


def _gamma(x: Tensor) -> Tensor:
    return _gammasgn(x) * x.lgamma().exp()


def _gammasgn(x: Tensor) -> Tensor:
    sign = torch.where(x < 0, 1 - 2 * (x.floor() % 2), torch.ones_like(x).copysign(x))
    return torch.where(x.isnan() | ((x < 0) & (x == x.floor())), math.nan, sign)


def _betaln(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.double(), b.double()  # the terms cancel
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def _rel_entr(x: Tensor, y: Tensor) -> Tensor:
    near = (x - y).abs() < y / 2
    inside = x * torch.where(near, ((x - y) / y).log1p(), (x / y).log())
    edge = torch.where(
        x.isnan() | y.isnan(), math.nan, torch.where((x == 0) & (y >= 0), 0, math.inf)
    )
    return torch.where((x > 0) & (y > 0), inside, edge)


def _huber(delta: Tensor, r: Tensor) -> Tensor:
    loss = torch.where(r.abs() <= delta, r * r / 2, delta * (r.abs() - delta / 2))
    return torch.where(delta < 0, math.inf, loss)


_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(special, name) for name in _SAME_NAME.split()},
    "beta": lambda a, b: _betaln(a, b).exp() * _gammasgn(a) * _gammasgn(b) * _gammasgn(a + b),
    "betaln": _betaln,
    "chdtr": lambda v, x: special.gammainc(v / 2, x / 2),
    "chdtrc": lambda v, x: special.gammaincc(v / 2, x / 2),
    "cosm1": lambda x: -2 * (x / 2).sin() ** 2,
    "erfcinv": lambda y: special.ndtri(y / 2) * -math.sqrt(0.5),
    "huber": _huber,
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "rel_entr": _rel_entr,
    "exp10": lambda x: 10**x,
    "gamma": _gamma,
    "gammasgn": _gammasgn,
    "k0": special.modified_bessel_k0,
    "k0e": special.scaled_modified_bessel_k0,
    "k1": special.modified_bessel_k1,
    "k1e": special.scaled_modified_bessel_k1,
    "log_expit": functional.logsigmoid,
    "ndtr": _ndtr,
}


def _of_reals(function: Callable[..., Any], op: Any, out: Any, *inputs: Tensor) -> Any:
    if any(x.is_complex() for x in inputs):
        raise UnsupportedError("PyTorch has no counterpart of it for complex numbers.")
    return as_ufunc(function, op, out, *inputs)


for _name, _function in _UFUNCS.items():
    lowers(f"special.{_name}")(functools.partial(_of_reals, _function))


@lowers("special.polygamma")
def _polygamma(op: Any, out: Result, x: Tensor) -> Tensor:
    """By the zeta function, since PyTorch's trigamma has only nine digits."""
    if x.is_complex():
        raise UnsupportedError("PyTorch has no counterpart of it for complex numbers.")
    s, x = op.order + 1, x.double()
    fraction, zeta = x - x.floor(), torch.special.zeta
    reflected = zeta(s, fraction) + (-1) ** s * (zeta(s, 1 - fraction) - zeta(s, (1 - x).abs()))
    return (
        (-1) ** s
        * float(math.factorial(op.order))
        * torch.where(x < 0, reflected, zeta(s, x.abs()))
    )


@lowers("special.hurwitz_zeta")
def _zeta(op: Any, out: Result, s: Tensor, q: Tensor) -> Tensor:
    return torch.special.zeta(*out.cast(s, q))


@lowers("special.i0", "special.i0e", "special.i1", "special.i1e", "special.legacy_i0")
def _bessel(op: Any, out: Result, x: Tensor) -> Tensor:
    n, scaled, _ = op.which
    return getattr(torch.special, f"i{n}{'e' * scaled}")(*out.cast(x))
