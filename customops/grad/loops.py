"""The op with which `vmap` falls back on a loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core import dims
from ..core.arrays import Array
from ..core.calling import hooks
from ..core.calling.rows import Rows
from ..core.catalog.registry import create, register
from ..core.op.checks import Checks
from ..core.op.function import UserFunction
from ..core.op.traits import traits
from ..core.spec import Spec


@register("mapped")
@traits(primitive=True)
class Mapped(UserFunction):
    """`op` applied to each row of the inputs that `batched` marks, the others being shared."""

    op: UserFunction
    batched: tuple[bool, ...]

    checks = Checks(order=2)

    def infer_outputs(self, *specs: Spec) -> Any:
        size = specs[self.batched.index(True)].shape[0]
        pairs = zip(specs, self.batched, strict=True)
        rows = hooks.infer(self.op, [Spec(s.shape[int(b) :], s.dtype) for s, b in pairs])
        outputs = tuple(Spec((size, *spec.shape), spec.dtype) for spec in hooks.as_tuple(rows))
        return outputs if type(rows) is tuple else outputs[0]

    def __rows__(self, shapes: Sequence[dims.Shape]) -> Rows:
        ranks = [len(shape) - flag for shape, flag in zip(shapes, self.batched, strict=True)]
        return Rows(self.op, shapes, ranks)

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Array, ...]]:
        yield rng.normal(size=(4, 3)), rng.normal(size=3)

    @classmethod
    def variants(cls) -> Iterator[Mapped]:
        yield cls(create("multiply"), (True, False))
