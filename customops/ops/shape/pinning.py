"""A reminder, in a graph, that one of its values was built for a fixed size."""

from __future__ import annotations

import customops as co
from customops import Array

from ..common.batching import InAxes
from ..common.verifying import REAL, Examples, Rng


@co.register("fixed_size")
@co.traits(moves=True)
class FixedSize(co.UserFunction):
    """The identity on `x`, provided that `source` has `size` entries along `axis`.

    Where a size of `source` went into an attribute, this makes `graph.reshape` raise instead of
    keeping the old size.
    """

    axis: int = -1
    """Counted from the end, so that batch axes do not move it."""
    size: int = 3
    keeps = ()
    checks = REAL

    def infer_outputs(self, x: co.Spec, source: co.Spec) -> co.Spec:
        if source.shape[self.axis] != self.size:
            raise co.ShapeError(
                f"the graph was built for size {self.size} along axis {self.axis} of a value "
                f"that now has shape {source.shape}. Load it for the sizes that you need, or for "
                "named ones: co.from_onnx(model, shapes={'x': ('batch', 3, 'h', 'w')})."
            )
        return x

    def forward(self, ctx: co.Context, x: Array, source: Array) -> Array:
        self.infer_outputs(x, source)
        return x

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, None]:
        return g, None

    def batch(self, in_axes: InAxes, x: Array, source: Array) -> tuple[Array, int | None]:
        return self(x, source), in_axes[0]

    def examples(self, rng: Rng) -> Examples:
        yield rng.normal(size=2), rng.normal(size=(2, 3))
