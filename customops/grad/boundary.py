"""What enters and leaves a transform."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..core import dims
from ..core.arrays import (
    Array,
    as_array,
    has_own_arithmetic,
    memory_of,
    owned_copy,
    read_only,
    reclaim,
    refuse_own_arithmetic,
)
from ..core.errors import InputError, ShapeError
from ..core.spec import FLOATING, Spec
from ..core.tracing.memory import private
from ..core.tracing.tensor import Tensor, full
from ..core.tracing.traces import Trace
from ..core.trees import Tree

_QUICK_COPY_BYTES = 1 << 14

Describe = Callable[[int], str]
"""Names a leaf, given its index. It runs only when there is an error to report."""


def describing(what: str, tree: Tree) -> Describe:
    return lambda index: f"{what}{tree.path(index)}"


def wraps(function: Callable[..., Any], transform: str) -> Callable[[Any], Any]:
    """Give a transformed function the name and documentation of the original."""
    check_callable(function, transform)
    return functools.wraps(function, updated=())


def check_callable(function: object, transform: str) -> None:
    if not callable(function):
        raise InputError(f"{transform}: expected a function, got {type(function).__name__}.")


def values(leaves: Iterable[Any], describe: Describe) -> list[Array]:
    """Each leaf as a live Tensor or a read-only array."""
    converted = []
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor):
            leaf._trace.check_alive()
            converted.append(read_only(leaf._held()))
            continue
        try:
            converted.append(read_only(as_array(leaf)))
        except InputError as error:
            raise InputError(f"{describe(index)} {error}") from None
    return converted


def directions(leaves: list[Any], specs: list[Spec], describe: Describe) -> list[Array | None]:
    """A caller's tangents or cotangents, checked and cast. None is zero, as are integers'."""
    checked: list[Array | None] = []
    for index, (leaf, spec) in enumerate(zip(leaves, specs, strict=True)):
        if leaf is None or spec.dtype.kind not in FLOATING:
            checked.append(None)
            continue
        (value,) = values([leaf], lambda _, index=index: describe(index))  # type: ignore[misc]
        if not dims.compatible(value.shape, spec.shape):
            raise ShapeError(f"{describe(index)} has shape {value.shape}, expected {spec.shape}.")
        if value.dtype.kind == "c" and spec.dtype.kind != "c":
            raise InputError(f"{describe(index)} is {value.dtype}, expected {spec.dtype}.")
        checked.append(value if value.dtype == spec.dtype else value.astype(spec.dtype))
    return checked


def tangents(leaves: list[Any], specs: list[Spec], describe: Describe) -> list[Array | None]:
    """`directions` for the arguments, of which an integer one cannot move."""
    for index, (spec, leaf) in enumerate(zip(specs, leaves, strict=True)):
        if spec.dtype.kind not in FLOATING and (isinstance(leaf, Tensor) or np.any(leaf)):
            raise InputError(
                f"{describe(index)} is not zero, but its primal has dtype {spec.dtype}, which has "
                "no derivative. Convert the primal (3.0 for 3), or give None as its tangent."
            )
    return directions(leaves, specs, describe)


def results(computed: Iterable[Array]) -> list[Array | None]:
    """Ordinary writable arrays that share memory with nothing, nor with each other.

    A large read-only one is not copied if nothing else leads to its memory. See `drained`.
    """
    released = [y.view() if _is_worth_reclaiming(y) else y for y in computed]
    seen = set()
    for index, y in enumerate(released):
        if isinstance(y, np.ndarray):
            is_free = y.flags.writeable or (_is_worth_reclaiming(y) and reclaim(y))
            memory = memory_of(y)
            whole = y.nbytes == memory.nbytes and memory.flags.owndata
            if not (is_free and whole) or id(memory) in seen:
                released[index] = owned_copy(y)
            else:
                seen.add(id(memory))
        else:
            released[index] = private(y)
    return released


def drained(values: list[Array]) -> Iterator[Array]:
    """The items of a list, which then lets go of them."""
    yield from values
    values.clear()


def _is_worth_reclaiming(y: Any) -> bool:
    return type(y) is np.ndarray and y.nbytes >= _QUICK_COPY_BYTES and not y.flags.writeable


def derivatives(computed: Iterable[Array | None], specs: Iterable[Spec]) -> list[Array | None]:
    """`results` for derivatives: a missing one is zeros, or None where there is no derivative."""
    return results(
        full(spec, 0) if value is None and spec.dtype.kind in FLOATING else value
        for value, spec in zip(computed, specs, strict=True)
    )


def lent(tree: Tree, leaves: Iterable[Any]) -> Any:
    """The arguments of a transformed function. What it writes to them stays inside."""
    leaves = list(leaves)
    for index, (given, leaf) in enumerate(zip(tree.leaves, leaves, strict=True)):
        if type(given) is not np.ndarray and isinstance(leaf, Tensor) and has_own_arithmetic(given):
            refuse_own_arithmetic(given, f"The argument at {tree.path(index)}")
    return tree.rebuild(map(private, leaves))


def split_aux(trace: Trace, result: Any, transform: str) -> tuple[Any, Any]:
    """Take `(output, aux)` apart. Aux may hold anything; its Tensors become arrays."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(
            f"{transform}: with has_aux=True the function must return a pair (output, aux), "
            f"got {type(result).__name__}."
        )
    aux = Tree(result[1])

    def released(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        (value,) = values([x], str)
        return results([read_only(trace.unwrapped(value))])[0]

    return result[0], aux.rebuild(map(released, aux.leaves))
