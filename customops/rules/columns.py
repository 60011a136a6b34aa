"""A gradient from the columns of the Jacobian, each of which is one change of the outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..core import dims
from ..core.arrays import Array
from ..core.calling.context import Context
from ..core.errors import NotDifferentiableError
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from ..core.tracing.tensor import Tensor

Column = Callable[[int, Array], Sequence[Array | None]]
"""From an input's position and a direction of its core shape to the outputs' change."""


class Columns:
    """A call's shapes. Rows along the leading axes of a signature are all changed at once."""

    def __init__(self, op: UserFunction, ctx: Context) -> None:
        self.specs, self.needs, self.has_grad = ctx.specs, ctx.needs_grad, ctx.has_grad
        self.cores = [spec.shape for spec in self.specs]
        self.leading: dims.Shape = ()
        if (settings := settings_of(op)).signature is not None:
            layout = settings.layout(op, tuple(self.cores))
            pairs = zip(self.cores, layout.input_ranks, strict=True)
            self.leading, self.cores = layout.leading, [s[len(s) - rank :] for s, rank in pairs]

    def over_core(self, reduce: Callable[..., Array], y: Array) -> Array:
        """One number for each row."""
        return reduce(y, axis=tuple(range(len(self.leading), y.ndim)))

    def spread(self, rows: Array, like: Array) -> Array:
        """One number for each row, shaped to broadcast against an input or an output."""
        return np.reshape(rows, self.leading + (1,) * (like.ndim - len(self.leading)))

    def basis(self, index: int) -> Iterator[Array]:
        for place in np.ndindex(self.cores[index]):
            direction = np.zeros(self.cores[index])
            direction[place] = 1
            yield direction

    def gradients(self, column: Column, cotangents: Sequence[Array]) -> tuple[Array | None, ...]:
        return tuple(
            self._gradient(i, column, cotangents) if needed else None
            for i, needed in enumerate(self.needs)
        )

    def _gradient(self, index: int, column: Column, cotangents: Sequence[Array]) -> Array | None:
        def entry(direction: Array) -> Array:
            total: Array = np.zeros(self.leading)
            for change, g, used in zip(
                column(index, direction), cotangents, self.has_grad, strict=True
            ):
                if used and change is not None:
                    total = total + self.over_core(np.sum, np.real(np.conjugate(change) * g))
            return total

        is_complex = self.specs[index].dtype.kind == "c"
        entries = [
            entry(e) + 1j * entry(1j * e) if is_complex else entry(e) for e in self.basis(index)
        ]
        return np.stack(entries, -1).reshape(self.leading + self.cores[index]) if entries else None


def plain_inputs(ctx: Context, rule: str) -> tuple[Array, ...]:
    if any(isinstance(x, Tensor) for x in ctx.inputs):
        raise NotDifferentiableError(
            f"{rule} needs the inputs as arrays, so it gives first derivatives only. For higher "
            "ones, write a backward that can be traced."
        )
    return ctx.inputs
