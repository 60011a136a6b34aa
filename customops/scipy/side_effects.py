"""A warning for the numbers that a solver's callback leaves behind, which have no derivative."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

import customops as co

from ..core.running import scope
from ..core.surroundings import Surroundings
from ..grad.debugging import callers_frame
from ..ops.common.values import holds_tensor

F = TypeVar("F", bound=Callable[..., Any])


def watching_callbacks(solver: F) -> F:
    """Decorator for a solver whose result may have a derivative."""

    @functools.wraps(solver)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if scope.get() is None:
            return solver(*args, **kwargs)
        before = Surroundings(*args, *kwargs.values(), brief=True)
        result = solver(*args, **kwargs)
        if any(map(_is_floating, before.new_values())) and holds_tensor(_fields(result)):
            warnings.warn(
                f"{solver.__name__}: the callback stores numbers in a list, an attribute or a "
                "variable outside it. They lack the solution's derivative, and some come from "
                "further calls that are made for that derivative. As a log or a cache they do no "
                "harm. If the result needs them, compute them from what the solver returns.",
                co.IndependenceWarning,
                stacklevel=callers_frame()[1],
            )
        return result

    return cast(F, watched)


def _is_floating(value: Any) -> bool:
    if isinstance(value, tuple | list | dict):
        return any(map(_is_floating, value.values() if isinstance(value, dict) else value))
    is_array = isinstance(value, np.ndarray | np.generic | co.Tensor)
    return value.dtype.kind in "fc" if is_array else isinstance(value, float | complex)


def _fields(result: Any) -> Any:
    return result if isinstance(result, dict | co.Tensor) else getattr(result, "__dict__", result)
