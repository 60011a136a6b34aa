"""Cross-entropy from logits."""

from __future__ import annotations

from typing import Any

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape, checked_int
from ..common.batching import InAxes
from ..common.layout import full
from ..common.values import real_dtype, widened
from ..common.verifying import REAL_DTYPES, Examples, Rng, checks_on
from ..index.taking import take
from ._numbers import check_integers, check_range, checked_float
from .activations import below_peak, excess, log_softmax, softmax

__all__ = ["cross_entropy"]


@co.register("nn.cross_entropy")
class CrossEntropy(co.UserFunction):
    """The loss of each example: -log_softmax(logits)[label], with the classes on the last axis.

    Backward: dlogits = g * (softmax(logits) - one_hot(label))
    Edges:    a logit of -inf gets gradient 0; an example labelled `ignore_index` has loss and
              gradient 0, whatever its logits; any other label out of range raises
    """

    ignore_index: int = -100

    signature = "(c),()->()"
    vectorized = True
    keeps = ("inputs",)
    checks = checks_on(REAL_DTYPES, labels=co.domains.index("c"))

    def __post_init__(self) -> None:
        self.ignore_index = checked_int(self.ignore_index, "ignore_index")

    def infer_outputs(self, logits: co.Spec, labels: co.Spec) -> co.Spec:
        check_integers("labels", labels)
        shape = co.dims.broadcast_shapes(logits.shape[:-1], labels.shape)
        return co.Spec(shape, real_dtype(logits))

    def forward(self, ctx: co.Context, logits: Array, labels: Array) -> Array:
        spec = self.infer_outputs(logits, labels)
        counted = labels != self.ignore_index
        labels = np.where(counted, labels, 0)
        check_range("labels", labels, logits.shape[-1], "classes")
        logits = np.broadcast_to(below_peak(logits, -1), (*spec.shape, logits.shape[-1]))
        chosen = np.take_along_axis(logits, np.broadcast_to(labels, spec.shape)[..., None], -1)
        exponentials = np.exp(logits)
        beyond_one = excess(exponentials, -1)[..., 0]
        ctx.state = (exponentials, beyond_one) if counted.all() else None
        losses = np.log1p(beyond_one) - chosen[..., 0]
        return np.where(counted, losses, 0).astype(spec.dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, None]:
        logits, labels = ctx.inputs
        if not ctx.higher_order and ctx.state is not None:
            exponentials, beyond_one = ctx.state
            scale = g / (1 + beyond_one)
            gradient = exponentials * scale[..., None]
            labelled = (*np.indices(g.shape, sparse=True), labels)
            gradient[labelled] = scale * (exponentials[labelled] - 1 - beyond_one)
            return gradient, None
        counted = np.expand_dims(labels != self.ignore_index, -1)
        p, hot = softmax(np.where(counted, logits, 0)), OneHot(logits.shape[-1])(labels)
        slope = np.where(hot, -np.sum(np.where(hot, 0, p), -1, keepdims=True), p)  # p - 1 cancels
        return np.where(counted, np.expand_dims(g, -1), 0) * slope, None

    def reference(self, logits: Array, labels: Array) -> Array:
        import jax
        import jax.numpy as jnp

        counted, classes = labels != self.ignore_index, logits.shape[-1]
        logits = jnp.where(counted[..., None], logits.astype(real_dtype(logits)), 0)
        hot = OneHot(classes).reference(labels)
        losses = -jnp.where(hot, jax.nn.log_softmax(logits), 0).sum(-1)
        # Compiled code cannot raise, so a label out of range spoils the loss and its gradient.
        spoiled = jnp.where(counted & ~hot.any(-1), jnp.nan, 1).astype(losses.dtype)
        return jnp.where(counted, losses, 0) * spoiled


@co.register("nn.one_hot")
class OneHot(co.UserFunction):
    """Whether each label equals each of `range(classes)`, along a new last axis."""

    classes: co.dims.Size = 3

    keeps = ()
    checks = checks_on(REAL_DTYPES, labels=co.domains.integers(0, 3))

    def infer_outputs(self, labels: co.Spec) -> co.Spec:
        return co.Spec((*labels.shape, self.classes), bool)

    def forward(self, ctx: co.Context, labels: Array) -> Array:
        return self.reference(labels)

    def batch(self, in_axes: InAxes, labels: Array) -> tuple[Array, int]:
        return self(labels), 0

    def reference(self, labels: Array) -> Array:
        return labels[..., None] == np.arange(self.classes)

    def examples(self, rng: Rng) -> Examples:
        yield (rng.integers(0, 3, (2, 4)),)


def cross_entropy(
    logits: Array,
    target: Array,
    weight: Array = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The cross-entropy between `softmax(logits)` and `target`, as PyTorch defines it.

    `logits` is `(classes,)` or `(n, classes, ...)`. `target` holds integer labels, in that shape
    without the class axis, or floating probabilities, in the same shape. `weight` has a value for
    each class. `reduction` is "mean", "sum" or "none"; with labels, the mean divides by the total
    weight of the examples that are not labelled `ignore_index`.
    """
    logits = co.as_value(logits, "cross_entropy: logits")
    target = co.as_value(target, "cross_entropy: target")
    smoothing = checked_float(label_smoothing, "cross_entropy: label_smoothing", 1)
    if reduction not in ("mean", "sum", "none"):
        raise co.InputError(
            f"cross_entropy: reduction is {reduction!r}, expected 'mean', 'sum' or 'none'."
        )
    if logits.ndim == 0:
        raise co.ShapeError("cross_entropy: logits is 0-d, expected (classes,) or (n, classes).")
    axis, dtype = min(1, logits.ndim - 1), real_dtype(logits)
    classes, examples = logits.shape[axis], logits.shape[:axis] + logits.shape[axis + 1 :]
    if weight is not None:
        weight = co.as_value(weight, "cross_entropy: weight").astype(dtype, copy=False)
        check_shape("cross_entropy: weight", weight.shape, (classes,), "one for each class")
    soft = target.dtype.kind == "f"
    check_shape(
        f"cross_entropy: the {target.dtype} target",
        target.shape,
        logits.shape if soft else examples,
        f"for logits of shape {logits.shape}, integer labels have shape {examples} and floating "
        f"probabilities have shape {logits.shape}",
    )
    if soft and checked_int(ignore_index, "cross_entropy: ignore_index") >= 0:
        raise co.InputError(
            f"cross_entropy: ignore_index={ignore_index} needs integer labels, but the target "
            f"holds {target.dtype} probabilities. To leave out a class, give it a weight of 0."
        )
    if logits.ndim > 2:
        logits = np.moveaxis(logits, 1, -1)
        target = np.moveaxis(target, 1, -1) if soft else target

    if soft:
        target = target.astype(dtype, copy=False)
        if smoothing:
            target = target * (1 - smoothing) + _share(smoothing, classes, dtype)
        losses = _expected_loss(logits, target if weight is None else target * weight)
        if reduction == "mean":
            return np.mean(losses)
    else:
        losses = CrossEntropy(ignore_index)(logits, target)
        counted = target != ignore_index
        weights = counted.astype(dtype)
        if weight is not None:
            weights = weights * take(weight, np.where(counted, target, 0))
            losses = losses * weights
        if smoothing:
            rows = np.expand_dims(counted, -1)
            uniform = rows * _share(smoothing, classes, dtype)
            uniform = uniform if weight is None else uniform * weight
            losses = losses * (1 - smoothing) + _expected_loss(np.where(rows, logits, 0), uniform)
    if reduction == "none":
        return losses
    total = np.sum(*widened(dtype, losses))
    if reduction == "mean":
        total = total / np.sum(*widened(dtype, weights))
    return total.astype(dtype, copy=False)


def _share(amount: float, classes: co.dims.Size, dtype: Any) -> Array:
    """`amount / classes` for each class."""
    return full((classes,), amount, dtype) / classes


def _expected_loss(logits: Array, probabilities: Array) -> Array:
    """-sum(p * log_softmax(logits)), to which a masked class with p = 0 adds nothing."""
    logs = log_softmax(logits)
    logs = np.where((logs == -np.inf) & (probabilities == 0), 0, logs)
    return -np.sum(probabilities * logs, axis=-1)
