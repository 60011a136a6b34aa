"""The multivariate normal and Dirichlet distributions, and the entropy of a table."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats

import customops as co
from customops import Array

from ...ops import linalg as la
from ...ops.common.arguments import check_shape
from ...ops.common.layout import with_rank
from ...ops.common.values import cast, holds_tensor
from ...ops.linalg.common.matrices import column, diagonal, identity
from ..replacing import array, replaces


class _Frozen:
    """A distribution with values for its parameters. What takes no Tensor is left to SciPy."""

    def __init__(self, original: Any, *parameters: Any, **options: Any) -> None:
        self._plain = None if holds_tensor(parameters) else original(*parameters, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._plain is None:
            raise co.UnsupportedError(f"A distribution whose parameters are Tensors has no {name}.")
        return getattr(self._plain, name)

    def _log_density(self, x: Array) -> Array:
        raise NotImplementedError

    def logpdf(self, x: Any) -> Array:
        if self._plain is not None and not holds_tensor(x):
            return self._plain.logpdf(x)
        return np.squeeze(self._log_density(cast(array(x), np.float64)))

    def pdf(self, x: Any) -> Array:
        if self._plain is not None and not holds_tensor(x):
            return self._plain.pdf(x)
        return np.exp(self.logpdf(x))


class _Normal(_Frozen):
    def __init__(
        self,
        mean: Any = None,
        cov: Any = 1,
        allow_singular: bool = False,
        seed: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(
            scipy.stats.multivariate_normal, mean, cov, allow_singular, seed, **options
        )
        if self._plain is not None:
            self.mean, self.cov = self._plain.mean, self._plain.cov
            return
        cov = cast(array(1 if cov is None else getattr(cov, "covariance", cov)), np.float64)
        self.mean = np.zeros(cov.shape[:1] or 1) if mean is None else with_rank(array(mean), 1)
        self.dim = self.mean.shape[-1]
        self.cov = cov if cov.ndim > 1 else identity(self.dim, cov.dtype) * cov
        check_shape(
            "multivariate_normal: cov", self.cov.shape, self.mean.shape * 2, "mean's, twice"
        )

    @functools.cached_property
    def _factor(self) -> Array:
        return la.cholesky(self.cov)

    def _log_volume(self) -> Array:
        return np.sum(np.log(diagonal(self._factor)) + math.log(2 * math.pi) / 2)

    def _log_density(self, x: Array) -> Array:
        x = column(x) if x.ndim < 2 and self.dim == 1 else x
        centred = x - self.mean
        columns = centred.reshape(math.prod(centred.shape[:-1]), centred.shape[-1]).T
        white = la.solve_triangular(self._factor, columns, lower=True, check_finite=False)
        return -np.sum(white * white, 0).reshape(centred.shape[:-1]) / 2 - self._log_volume()

    def entropy(self) -> Array:
        return self._log_volume() + self.dim / 2 if self._plain is None else self._plain.entropy()


class _Dirichlet(_Frozen):
    def __init__(self, alpha: Any, seed: Any = None) -> None:
        super().__init__(scipy.stats.dirichlet, alpha, seed)
        self.alpha = array(alpha)

    def _log_density(self, x: Array) -> Array:
        if not holds_tensor(plain := co.stop_gradient((x, self.alpha))):
            scipy.stats.dirichlet.logpdf(*plain)  # refuses a point outside the simplex
        if x.shape[0] != self.alpha.shape[0]:
            x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
        terms = sp.xlogy(self.alpha - 1, x.T) - sp.gammaln(self.alpha)
        return np.sum(terms, -1) + sp.gammaln(np.sum(self.alpha))


class _Family:
    """Stands in for one of SciPy's families of distributions."""

    def __init__(self, original: Any, frozen: type[_Frozen]) -> None:
        self._original, self._frozen = original, frozen

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._original, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._frozen(*args, **kwargs)

    def logpdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        return self(*args, **kwargs).logpdf(x)

    def pdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        return self(*args, **kwargs).pdf(x)

    def entropy(self, *args: Any, **kwargs: Any) -> Array:
        return self(*args, **kwargs).entropy()


multivariate_normal = _Family(scipy.stats.multivariate_normal, _Normal)
dirichlet = _Family(scipy.stats.dirichlet, _Dirichlet)


@replaces(scipy.stats)
def entropy(
    pk: Any, qk: Any = None, base: float | None = None, axis: Any = 0, *, keepdims: bool = False
) -> Array:
    tables = np.broadcast_arrays(*(array(x) for x in (pk, qk) if x is not None))
    shares = [x / np.sum(x, axis, keepdims=True) for x in tables]
    total = np.sum((sp.entr if qk is None else sp.rel_entr)(*shares), axis, keepdims=keepdims)
    return total if base is None else total / math.log(base)
