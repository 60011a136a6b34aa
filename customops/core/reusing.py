"""Sharing one costly result, such as a factorization, between the hooks and calls of an op."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .arrays import Array

__all__ = ["reuse"]

R = TypeVar("R")


def reuse(function: Callable[..., R]) -> Callable[..., R]:
    """`function` of plain arrays, which runs only if their values differ from the last call's.

    It keeps its latest result and a copy of those arrays. Callers must not change the result.
    """
    latest: list[tuple[Any, R]] = []

    @functools.wraps(function)
    def reusing(*arrays: Array) -> R:
        key = [(x.dtype, x.shape, x.tobytes()) for x in map(np.asarray, arrays)]
        for known, result in latest[:]:
            if known == key:
                return result
        latest.clear()  # so that two results are not held at once
        result = function(*arrays)
        latest[:] = [(key, result)]
        return result

    return reusing
