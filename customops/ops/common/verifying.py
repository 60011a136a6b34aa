"""How the built-in ops are verified: always at second order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

import customops as co
from customops import Array

Examples = Iterator[tuple[Array, ...]]
Rng = np.random.Generator

REAL_DTYPES = ("float32", "float64")
ALL_DTYPES = ("float32", "float64", "complex64", "complex128")
REAL = co.Checks(order=2)
"""The checks of an op on any real values."""
COMPLEX = co.Checks(dtypes=ALL_DTYPES, order=2)
"""The checks of an op on any real or complex values."""


def checks_on(dtypes: Sequence[str] = ALL_DTYPES, **domain: co.domains.Domain) -> co.Checks:
    """Second-order checks, with the domains of some inputs."""
    return co.Checks(domain, dtypes, order=2)
