"""The ways in which a reference may be meant: in the framework, in NumPy, or as an op."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.op.function import UserFunction
from ....core.trees import Tree
from ...measures import is_floating, replaced
from ..failures import calling
from ..ops import differentiated
from ..subject import Arrays, Call, Cotangents, Needs, Subject
from .base import NativeSubject


def references_of(subject: NativeSubject) -> list[Subject]:
    """The likeliest first. The last gives values alone, for NumPy code that cannot be traced."""
    reference = subject.reference
    if isinstance(reference, type) and issubclass(reference, UserFunction):
        reference = reference()
    in_numpy: list[Subject] = [_InNumpy(subject, reference, traced) for traced in (True, False)]
    return (
        in_numpy
        if isinstance(reference, UserFunction)
        else [subject.as_witness(reference), *in_numpy]
    )


class _InNumpy(Subject):
    """A function of NumPy arrays that stand for the arguments, in at least float32."""

    def __init__(self, subject: NativeSubject, f: Any, traced: bool) -> None:
        self._subject, self._f, self._traced = subject, f, traced

    def run(self, inputs: Arrays, needs: Needs) -> Call:
        arrays = [
            np.array(x, np.float32 if is_floating(x) and x.itemsize < 4 else None) for x in inputs
        ]
        wanted = [i for i, needed in enumerate(needs[: self._subject.arguments]) if needed]

        def apply(*xs: Array) -> tuple[Array, ...]:
            return tuple(
                Tree(self._f(*self._subject.with_leaves(replaced(arrays, wanted, xs)))).leaves
            )

        if not (self._traced and wanted):
            with calling("the reference"):
                return Call(tuple(map(np.asarray, apply())), lambda _: [None] * len(inputs))
        call = differentiated(apply, [arrays[i] for i in wanted], "the reference", "its gradient")

        def pull(cotangents: Cotangents) -> list[Array | None]:
            pairs = zip(cotangents, call.outputs, strict=True)
            gradients = call.pull([g if g is None else g.astype(y.dtype) for g, y in pairs])
            return replaced([None] * len(inputs), wanted, gradients)

        return Call(call.outputs, pull)
