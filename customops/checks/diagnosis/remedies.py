"""What to tell the verifier when it has given an op inputs that the op was never meant for."""

from __future__ import annotations

import re

import numpy as np

from ..subjects.failures import Failure

DOUBLE_PRECISION = (
    "If the op works in double precision alone, set checks = co.Checks(dtypes=('float64',))."
)

_INDICES = re.compile(r"\binteger|to dtype\('u?int", re.I)
_SIZES = re.compile(r"shape|size|length|dimension|broadcast|out of (bounds|range)|unpack", re.I)


def for_generated_inputs(failure: Failure) -> str:
    """The setting that would keep out the inputs on which `forward` raised, if any is likely to."""
    error = failure.__cause__
    if not isinstance(error, ValueError | TypeError | LookupError | AssertionError):
        return ""
    if is_bad_matrix(failure):
        definite = re.search("positive.definite|leading minor", str(error))
        domain = "positive_definite" if definite else "invertible"
        return f"If the op needs such a matrix, give it co.domains.{domain} in checks.domain."
    if _INDICES.search(str(error)):
        return (
            "If an input holds indices or counts, give it co.domains.index('n') or "
            "co.domains.integers(lo, hi) in checks.domain."
        )
    if _SIZES.search(str(error)):
        return (
            "If the op takes only some sizes, such as one that an attribute fixes, write "
            "examples(self, rng) to yield inputs that fit."
        )
    if isinstance(error, ValueError | AssertionError):
        return "If the op takes only some inputs, set checks.domain or write examples(self, rng)."
    return ""


def is_bad_matrix(failure: Failure) -> bool:
    """Whether a matrix was refused for its values. NumPy raises the same error for its shape."""
    error = failure.__cause__
    return isinstance(error, np.linalg.LinAlgError) and not _SIZES.search(str(error))
