"""What the built-in ops share. All of it is written against the public API."""

from .arguments import (
    as_shape,
    as_size,
    checked_axes,
    checked_axis,
    no_out,
    one_axis,
    only_default,
    reduced_axes,
)
from .batching import InAxes, aligned_batches, with_batch_axis
from .layout import along, arange, full, sliced, with_rank, with_size
from .ufuncs import Binary, U, Ufunc, Unary, numpy_ufunc, route_method, route_ufunc, stepwise
from .values import cast, conj, floating, is_weak
from .verifying import ALL_DTYPES, COMPLEX, REAL, REAL_DTYPES, Examples, Rng, checks_on

__all__ = [
    "ALL_DTYPES",
    "COMPLEX",
    "REAL",
    "REAL_DTYPES",
    "Binary",
    "Examples",
    "InAxes",
    "Rng",
    "U",
    "Ufunc",
    "Unary",
    "aligned_batches",
    "along",
    "arange",
    "as_shape",
    "as_size",
    "cast",
    "checked_axes",
    "checked_axis",
    "checks_on",
    "conj",
    "floating",
    "full",
    "is_weak",
    "no_out",
    "numpy_ufunc",
    "one_axis",
    "only_default",
    "reduced_axes",
    "route_method",
    "route_ufunc",
    "sliced",
    "stepwise",
    "with_batch_axis",
    "with_rank",
    "with_size",
]
