"""What a loop hands from each step to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.errors import InputError, ShapeError
from ...core.tracing.traces import Trace, scope
from ...core.trees import Tree
from ..ir.nodes import type_text
from .subgraphs import NUMBERS, as_operands

T = TypeVar("T")


class FirstStep(Trace):
    """Around the first step of a Python loop, which may turn out to need a second try."""

    fences = True
    _wrote = False

    def __enter__(self) -> Any:
        self._around = getattr(scope.get(), "fence", None)
        self._running = scope.get() is not None
        self.eager = True
        return super().__enter__() if self._running else self

    def __exit__(self, *details: Any) -> None:
        if self._running:
            super().__exit__(*details)

    def outer_write(self, born: float) -> None:
        self._wrote = True
        if self._around is not None and born < self._around.level:
            self._around.outer_write(born)

    def again(self) -> None:
        if self._wrote:
            super().outer_write(0)


class Carry:
    """A loop's carry, taken apart. Python floats take the precision of the arrays `beside` it."""

    def __init__(self, loop: str, init: Any, beside: Sequence[Array] = ()) -> None:
        self.loop, self.tree = loop, Tree(init)
        self._partners = [*self.tree.leaves, *beside]
        self.init = as_operands(self.tree.leaves, self._partners, f"{loop}: init")
        self.first = FirstStep()

    def returned(self, carry: Any) -> list[Array]:
        """The values of the carry that a step gave."""
        new = leaves_of(self.tree, carry, f"{self.loop}: the step's carry")
        new = [
            np.array(x, np.result_type(old.dtype, x)) if type(x) in NUMBERS else x
            for x, old in zip(new, self.init, strict=True)
        ]
        return as_operands(new, (), f"{self.loop}: the carry")

    def settled(self, first_step: Callable[[], tuple[list[Array], T]]) -> tuple[list[Array], T]:
        """The first step, redone until each Python number in `init` has the dtype it comes to."""
        numbers = [(i, x) for i, x in enumerate(self.tree.leaves) if type(x) in NUMBERS]
        for _ in range(2 * len(numbers) + 1):
            carry, rest = first_step()
            changed = [(i, x) for i, x in numbers if carry[i].dtype != self.init[i].dtype]
            for i, x in changed:
                if self.init[i].dtype.kind == "i" and carry[i].dtype.kind == "f":
                    (self.init[i],) = as_operands([float(x)], self._partners, self.loop)
                else:
                    self.init[i] = np.array(x, np.result_type(carry[i].dtype, x))
            if not changed:
                break
            self.first.again()
        self.check(carry)
        return carry, rest

    def check(self, carry: Sequence[Array]) -> None:
        name = f"{self.loop}: the carry"
        check_same(carry, self.init, lambda i: name + self.tree.path(i), "init is")


def leaves_of(tree: Tree, other: Any, what: str) -> list[Any]:
    leaves = tree.match(other, what, same=True)
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, tuple | list | dict | None):
            raise InputError(f"{what}{tree.path(i)} is a {type(leaf).__name__}, expected an array.")
    return leaves


def check_same(
    values: Sequence[Any], likes: Sequence[Any], describe: Callable[[int], str], source: str
) -> None:
    for i, (x, like) in enumerate(zip(values, likes, strict=True)):
        fits = x.shape == like.shape or dims.compatible(x.shape, like.shape)
        if not fits or x.dtype != like.dtype:
            raise (InputError if fits else ShapeError)(
                f"{describe(i)} is {type_text(x)} after a step, but {source} {type_text(like)}. "
                "It must keep its shape and dtype."
            )
