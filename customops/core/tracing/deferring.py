"""Giving another library's operand its turn, as NumPy's proposals 13 and 18 ask of an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import TracingError

_ARRAYS_OWN = np.ndarray.__array_ufunc__
USUAL = {np.ndarray, int, float, bool, complex, np.float64, np.float32, list, tuple}
"""Types that never want a turn. Each kind of Tensor adds itself."""


def turn_of(other: Any, ufunc: Any, method: str, operands: Any, options: Any) -> Any:
    """What the operand's own `__array_ufunc__` gives, or NotImplemented if we are to go on.

    One that tries to make an array of a Tensor is itself taken as an array.
    """
    override: Any = getattr(type(other), "__array_ufunc__", _ARRAYS_OWN)
    if override is None or override is _ARRAYS_OWN or _is_ours(type(other)):
        return NotImplemented
    try:
        return override(other, ufunc, method, *operands, **options)
    except TracingError:
        if not hasattr(other, "__array__"):
            raise
    return NotImplemented


def opts_out(other: Any) -> bool:
    """Whether an operator is to be left to the operand's reflected method."""
    kind = type(other)
    if hasattr(kind, "tocsr"):
        return False
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    return not hasattr(kind, "__array__") and getattr(other, "__array_priority__", 0) > 0


def overrides_functions(kind: type) -> bool:
    override = getattr(kind, "__array_function__", None)
    is_other = not (_is_ours(kind) or hasattr(kind, "goes_first"))
    return override is not np.ndarray.__array_function__ and is_other


def _is_ours(kind: type) -> bool:
    """pandas counts, since it would make an array of objects, one Tensor for each element."""
    return (
        kind in USUAL
        or (kind.__module__.startswith("customops.") and not hasattr(kind, "goes_first"))
        or hasattr(kind, "__pandas_priority__")
    )
