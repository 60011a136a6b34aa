"""`traceable`: running code as if it had imported `customops.numpy` and `customops.scipy`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..core import origins
from ..core.calling import hooks
from ..core.dispatch import implements
from ..core.errors import InputError
from . import resolving

__all__ = ["traceable"]

F = TypeVar("F", bound=Callable[..., Any])


def traceable(f: F) -> F:
    """`f`, run unedited with arrays that take derivatives.

    In it, and in the functions, methods and lambdas of yours that it reaches, NumPy and SciPy act
    as `customops.numpy` and `customops.scipy` do, however they were imported. `math.sin(t)`,
    `float(t)` and `array.dot(t)` keep the derivative. No module is patched, so other threads,
    installed libraries and the hooks of ops see no change.
    """
    if not callable(f):
        raise InputError(f"traceable: expected a function, got {type(f).__name__}.")
    origins.adopt(inspect.unwrap(getattr(f, "func", f)))

    @functools.wraps(f, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        return resolving.resolve(f)(*args, **kwargs)

    run.__traceable__ = True  # type: ignore[attr-defined]
    return cast(F, run)


@implements(hooks.unedited)
def _unedited(hook: Any) -> Any:
    return resolving.resolve(hook) if origins.is_users(hook) else None
