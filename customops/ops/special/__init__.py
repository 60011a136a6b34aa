"""Special functions under `scipy.special`'s names. SciPy's ufuncs and `np.i0` route here."""

from .bessel import i0, i0e, i1, i1e, legacy_i0
from .gamma import digamma, gammaln
from .gaussian import erf, erfc, erfinv, log_ndtr, ndtr
from .logistic import expit, logit, logsumexp, xlogy

__all__ = [
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "legacy_i0",
    "log_ndtr",
    "logit",
    "logsumexp",
    "ndtr",
    "xlogy",
]
