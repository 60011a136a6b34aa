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


def _pseudo_huber(delta: Tensor, r: Tensor) -> Tensor:
    loss = delta * delta * ((r / delta).square().log1p() / 2).expm1()
    return torch.where(delta < 0, math.inf, torch.where((delta == 0) | (r == 0), 0, loss))


def exprel(x: Tensor) -> Tensor:
    return torch.where(x == 0, 1, torch.where(x == math.inf, x, x.expm1() / x))


def _boxcox(log: Tensor, power: Tensor) -> Tensor:
    return torch.where(power.abs() < 1e-19, log, (power * log).expm1() / power)


def _log_of_inverse_boxcox(y: Tensor, power: Tensor) -> Tensor:
    return torch.where(power == 0, y, (power * y).log1p() / power)


def _powm1(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x > 0) & (x != 1) & (y != 0), (y * x.log()).expm1(), x**y - 1)


def _rgamma(x: Tensor) -> Tensor:
    return torch.where((x <= 0) & (x == x.floor()), 0, _gammasgn(x) * (-x.double().lgamma()).exp())


def _sindg(x: Tensor, quarters: int = 0) -> Tensor:
    """The sine, that many quarter turns further on. Whole ones are taken off exactly."""
    whole = (x / 90).round()
    rest, quadrant = (x - 90 * whole).deg2rad(), (whole + quarters) % 4
    y = torch.where(quadrant % 2 == 0, rest.sin(), rest.cos())
    return torch.where(quadrant < 2, y, -y)


def _slope_of_angle(above: Tensor, below: Tensor) -> Tensor:
    return torch.where(below == 0, math.inf, above / below)


_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(special, name) for name in _SAME_NAME.split()},
    "beta": lambda a, b: _betaln(a, b).exp() * _gammasgn(a) * _gammasgn(b) * _gammasgn(a + b),
    "betaln": _betaln,
    "boxcox": lambda x, power: _boxcox(x.log(), power),
    "boxcox1p": lambda x, power: _boxcox(x.log1p(), power),
    "inv_boxcox": lambda y, power: _log_of_inverse_boxcox(y, power).exp(),
    "inv_boxcox1p": lambda y, power: _log_of_inverse_boxcox(y, power).expm1(),
    "exprel": exprel,
    "loggamma": lambda x: torch.where(x < 0, math.nan, x.lgamma()),
    "powm1": _powm1,
    "pseudo_huber": _pseudo_huber,
    "rgamma": _rgamma,
    "sindg": _sindg,
    "cosdg": lambda x: _sindg(x, 1),
    "tandg": lambda x: _slope_of_angle(_sindg(x), _sindg(x, 1)),
    "cotdg": lambda x: _slope_of_angle(_sindg(x, 1), _sindg(x)),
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


def real(*inputs: Tensor) -> tuple[Tensor, ...]:
    if any(x.is_complex() for x in inputs):
        raise UnsupportedError("PyTorch has no counterpart of it for complex numbers.")
    return inputs


def _of_reals(function: Callable[..., Any], op: Any, out: Any, *inputs: Tensor) -> Any:
    return as_ufunc(function, op, out, *real(*inputs))


for _name, _function in _UFUNCS.items():
    lowers(f"special.{_name}")(functools.partial(_of_reals, _function))


@lowers("special.polygamma")
def _polygamma(op: Any, out: Result, x: Tensor) -> Tensor:
    """By the zeta function, since PyTorch's trigamma has only nine digits."""
    s, x = op.order + 1, real(x)[0].double()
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
