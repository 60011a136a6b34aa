"""Finding what an op's hooks remember outside `ctx`. That is no fault, but it explains some."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ..findings import Finding, ranked
from ..subjects.subject import Subject

_DEPTH = 4
_MOST_ITEMS = 256

Snapshot = dict[str, tuple[Any, ...]]


def snapshot(subject: Subject) -> Snapshot:
    """The arrays in each variable that the hooks can reach: attributes, closures and globals."""
    return {name: tuple(_arrays(value, _DEPTH)) for name, value in _variables(subject)}


def blame(subject: Subject, before: Snapshot, findings: dict[str, Finding]) -> None:
    """A stale cache repeats itself faithfully, so it shows only as a wrong gradient."""
    for first in ranked(findings.values())[:1]:
        # A name that is new is a cached property, which depends on the attributes alone.
        changed = [name for name, now in snapshot(subject).items() if now != before.get(name, now)]
        if changed and first.cause in ("nondeterministic", "zero", "mismatch"):
            hint = f"The hooks keep arrays in {changed[0]!r}. Are those of an earlier call used?"
            message = first.message.replace("\n", f" {hint}\n", 1)
            findings["shared_state"] = dataclasses.replace(
                first, cause="shared_state", message=message
            )


def _variables(subject: Subject) -> Iterator[tuple[str, Any]]:
    pending = [item for holder in subject.holders for item in vars(holder).items()]
    seen: set[int] = set()
    while pending and len(seen) < _MOST_ITEMS:
        name, value = pending.pop()
        if not isinstance(value, FunctionType):
            yield name, value
        elif id(value) not in seen and not _is_library(value):
            seen.add(id(value))
            for free, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                try:
                    pending.append((free, cell.cell_contents))
                except ValueError:  # the variable has no value yet
                    pending.append((free, None))
            pending += [(n, value.__globals__.get(n)) for n in _names(value.__code__)]


def _is_library(function: FunctionType) -> bool:
    return str(function.__module__).partition(".")[0] in ("customops", "numpy", "scipy", "jax")


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _arrays(value: Any, depth: int) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, np.ndarray | np.floating):
        yield value.shape, value.flat[:_MOST_ITEMS].tobytes()
    elif depth and isinstance(value, dict | list | tuple):
        for item in list(value.values() if isinstance(value, dict) else value)[-_MOST_ITEMS:]:
            yield from _arrays(item, depth - 1)
