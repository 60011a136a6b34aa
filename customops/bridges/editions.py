"""A native op is traced again once a global or a closure that its hooks read has changed."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import TypeVar

from ..core.op.function import UserFunction
from ..core.surroundings import Surroundings

T = TypeVar("T")

numbers = itertools.count(1)


@functools.lru_cache(maxsize=1024)
def _latest(op: UserFunction) -> list[tuple[int, Surroundings]]:
    return []


def up_to_date(op: UserFunction, cached: Callable[[int], T]) -> T:
    """`cached(edition)`, which traces `op` unless it has done so for that number before."""
    latest = _latest(op)
    for edition, surroundings in latest:
        if surroundings.unchanged():
            return cached(edition)
    edition = next(numbers)
    result, surroundings = Surroundings.of(lambda: cached(edition), op)
    latest[:] = [(edition, surroundings)]
    return result
