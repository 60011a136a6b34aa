"""Convolution, transposed convolution and the weight gradient.

The three are the partial derivatives of one trilinear form,

    F(x, w, y) = the sum of y[n, o, p] w[o, c, k] x[n, c, p * stride + k * dilation - before],

so the backward of each is the other two, at every order.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape, checked_int
from ..common.batching import InAxes, merged, unmerged, with_batch_axis
from ..common.layout import Shape, along
from ..common.values import conj, floating_dtype, long_sum, widened
from ..common.verifying import COMPLEX, Examples, Rng
from . import _patches
from .windows import Window, checked_padding, checked_sizes, per_axis, spatial_rank

__all__ = ["conv", "conv_transpose"]


class _Convolution(co.UserFunction):
    """The attributes that the three share. Each is an int, or a tuple with an entry per axis."""

    stride: Any = 1
    padding: Any = 0
    """An entry may be a pair (before, after)."""
    dilation: Any = 1
    groups: int = 1

    keeps = ("inputs",)
    checks = COMPLEX

    def __post_init__(self) -> None:
        self.stride = checked_sizes(self.stride, "stride")
        self.padding = checked_padding(self.padding)
        self.dilation = checked_sizes(self.dilation, "dilation")
        self.groups = checked_int(self.groups, "groups", 1)

    def window(self, kernel: Shape) -> Window:
        """The geometry, spelled out for each axis of a kernel of this shape."""
        if 0 in kernel:
            raise co.ShapeError(f"the kernel has shape {kernel}, which is empty.")
        return Window.of(len(kernel), tuple(kernel), self.stride, self.padding, self.dilation)

    @property
    def _shared(self) -> tuple[Any, Any, Any, int]:
        return self.stride, self.padding, self.dilation, self.groups

    def _transposed(self, x: Shape, y: Shape, kernel: Shape) -> ConvTranspose:
        """The op that takes the shape `y` back to `x`, with what the stride left over."""
        window = self.window(kernel)
        pairs = zip(window.padding, window.reach(x[2:], y[2:]), strict=True)
        left_over = tuple(after - reached for (_, after), (_, reached) in pairs)
        return ConvTranspose(*self._shared, output_padding=left_over)

    def _regrouped(self, size: co.dims.Size) -> Self:
        return type(self)(**self.serialize() | {"groups": self.groups * size})

    def _check_groups(self, channels: co.dims.Size, what: str) -> None:
        if not co.dims.compatible(channels % self.groups, 0):
            raise co.ShapeError(f"groups={self.groups} does not divide the {channels} {what}.")


class _Layer(_Convolution):
    """A convolution of `x` with weights and an optional bias."""

    def _output_shape(self, x: Shape, w: Shape) -> Shape:
        raise NotImplementedError

    def infer_outputs(self, x: co.Spec, w: co.Spec, bias: co.Spec | None = None) -> co.Spec:
        _check_ranks(x.shape, w.shape)
        shape = self._output_shape(x.shape, w.shape)
        if bias is None:
            return co.Spec(shape, floating_dtype(x, w))
        check_shape("bias", bias.shape, shape[1:2], "one value for each output channel")
        return co.Spec(shape, floating_dtype(x, w, bias))

    def _with_bias(self, ctx: co.Context, g: Array, dx: Array, dw: Array) -> tuple[Array, ...]:
        if len(ctx.needs_grad) == 2:
            return dx, dw
        return dx, dw, long_sum(g, (0, *range(2, g.ndim))) if ctx.needs_grad[2] else None

    def batch(self, in_axes: InAxes, x: Array, *weights: Array) -> Any:
        if 0 not in in_axes[1:]:
            return unmerged(self(merged(x), *weights), *x.shape[:2])
        # Each example, with its own weights, becomes a set of groups.
        x, *own = with_batch_axis(in_axes, x, *weights)
        if x.shape[0] == 0:
            return NotImplemented
        example = self.infer_outputs(*(co.Spec(v.shape[1:], v.dtype) for v in (x, *own)))
        y = self._regrouped(x.shape[0])(merged(x, 1), *map(merged, own))
        return unmerged(y, x.shape[0], example.shape[1], 1)


@co.register("nn.conv")
class Conv(_Layer):
    """The cross-correlation of x `(n, c, *sizes)` with w `(o, c / groups, *kernel)`, plus bias.

    Backward: dx = conv_transpose(g, conj(w)); dw = weight_gradient(conj(x), g); dbias sums g
    Edges:    input that no window reaches gets a zero gradient
    """

    def _output_shape(self, x: Shape, w: Shape) -> Shape:
        self._check_groups(w[0], f"output channels of w, whose shape is {w}")
        if not co.dims.compatible(x[1], w[1] * self.groups):
            raise co.ShapeError(
                f"x of shape {x} has {x[1]} channels, but w of shape {w} with groups="
                f"{self.groups} expects {w[1] * self.groups}. x is (batch, channels, *spatial) "
                "and w is (out_channels, channels / groups, *kernel)."
            )
        return (x[0], w[0], *self.window(w[2:]).counts(x[2:]))

    def forward(self, ctx: co.Context, x: Array, w: Array, bias: Array = None) -> Array:
        spec = self.infer_outputs(x, w, bias)
        x, w = widened(spec.dtype, x, w)
        y = _patches.correlate(x, w, bias, self.window(w.shape[2:]), self.groups, spec.shape[2:])
        return y.astype(spec.dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        x, w = ctx.inputs[:2]
        dx = dw = None
        if ctx.needs_grad[0]:
            dx = self._transposed(x.shape, g.shape, w.shape[2:])(g, conj(w))
        if ctx.needs_grad[1]:
            dw = ConvWeightGradient(*self._shared, kernel=w.shape[2:])(conj(x), g)
        return self._with_bias(ctx, g, dx, dw)

    def reference(self, x: Array, w: Array, bias: Array = None) -> Array:
        dtype, window = self.infer_outputs(x, w, bias).dtype, self.window(w.shape[2:])
        return _jax_conv(x, w, bias, dtype, window, self.groups)

    def examples(self, rng: Rng) -> Examples:
        rank = 2 if isinstance(self.stride, int) else len(self.stride)
        x = rng.normal(size=(2, 2 * self.groups, *range(5, 5 + rank)))
        yield x, rng.normal(size=(2 * self.groups, 2, *[2] * rank)), rng.normal(size=x.shape[1])

    @classmethod
    def variants(cls) -> Iterator[Conv]:
        yield from (cls(), cls((3,), ((2, 1),), 2, groups=2))


@co.register("nn.conv_transpose")
class ConvTranspose(_Layer):
    """The transpose of `Conv`, for x `(n, c, *sizes)` and w `(c, o / groups, *kernel)`, plus bias.

    Backward: dx = conv(g, conj(w)); dw = weight_gradient(g, conj(x)); dbias sums g
    """

    output_padding: Any = 0
    """Positions added at the end of each axis of the output."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.output_padding = checked_sizes(self.output_padding, "output_padding", 0)

    def _output_shape(self, x: Shape, w: Shape) -> Shape:
        if not co.dims.compatible(x[1], w[0]):
            raise co.ShapeError(
                f"x of shape {x} has {x[1]} channels, but w of shape {w} expects {w[0]}. x is "
                "(batch, channels, *spatial) and w is (channels, out_channels / groups, *kernel)."
            )
        self._check_groups(w[0], "channels of x")
        window = self.window(w[2:])
        extra = per_axis(self.output_padding, len(x) - 2, "output_padding")
        limits = tuple(map(co.dims.maximum, window.stride, window.dilation))
        if co.dims.is_static(extra) and any(e >= m for e, m in zip(extra, limits, strict=True)):
            raise co.ShapeError(
                f"output_padding is {extra}, but must be smaller than the stride or the dilation, "
                f"{limits}."
            )
        triples = zip(window.spans(x[2:]), window.padding, extra, strict=True)
        sizes = tuple(span - sum(pair) + e for span, pair, e in triples)
        if 0 in x[2:] or any(isinstance(size, int) and size < 1 for size in sizes):
            raise co.ShapeError(
                f"x of shape {x} with padding {window.padding} leaves no output: its sizes would "
                f"be {sizes}. Padding is cut from the output of a transposed convolution."
            )
        return (x[0], w[1] * self.groups, *sizes)

    def forward(self, ctx: co.Context, x: Array, w: Array, bias: Array = None) -> Array:
        spec = self.infer_outputs(x, w, bias)
        x, w = widened(spec.dtype, x, w)
        y = _patches.spread(x, w, self.window(w.shape[2:]), self.groups, spec.shape[2:])
        if bias is not None:
            y += along(bias, 1, y.ndim)
        return y.astype(spec.dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, ...]:
        x, w = ctx.inputs[:2]
        # An output padding of a whole stride or more holds windows that x does not have.
        extra = per_axis(self.output_padding, x.ndim - 2, "output_padding")
        pairs = zip(extra, self.window(w.shape[2:]).stride, strict=True)
        surplus = [e // stride if isinstance(e, int) else 0 for e, stride in pairs]
        dx = dw = None
        if ctx.needs_grad[0]:
            dx = Conv(*self._shared)(g, conj(w))
            if any(surplus):
                dx = dx[..., *[slice(-n or None) for n in surplus]]
        if ctx.needs_grad[1]:
            if any(surplus):
                x = np.pad(x, [(0, n) for n in (0, 0, *surplus)])
            dw = ConvWeightGradient(*self._shared, kernel=w.shape[2:])(g, conj(x))
        return self._with_bias(ctx, g, dx, dw)

    def reference(self, x: Array, w: Array, bias: Array = None) -> Array:
        spec, window = self.infer_outputs(x, w, bias), self.window(w.shape[2:])
        flipped = w.reshape(self.groups, len(w) // self.groups, *w.shape[1:]).swapaxes(1, 2)
        flipped = flipped[..., *[slice(None, None, -1)] * (x.ndim - 2)]
        flipped = flipped.reshape(spec.shape[1], len(w) // self.groups, *window.kernel)
        pairs = zip(window.extent, window.reach(spec.shape[2:], x.shape[2:]), strict=True)
        padding = tuple((extent - 1 - p, extent - 1 - q) for extent, (p, q) in pairs)
        mirror = window._replace(stride=(1,) * len(padding), padding=padding)
        return _jax_conv(x, flipped, bias, spec.dtype, mirror, self.groups, window.stride)

    def examples(self, rng: Rng) -> Examples:
        rank = 2 if isinstance(self.stride, int) else len(self.stride)
        x = rng.normal(size=(2, 2 * self.groups, *range(3, 3 + rank)))
        yield x, rng.normal(size=(x.shape[1], 1, *[2] * rank)), rng.normal(size=self.groups)

    @classmethod
    def variants(cls) -> Iterator[ConvTranspose]:
        yield from (cls(), cls((2,), ((1, 0),), 3, groups=2, output_padding=2))


@co.register("nn.conv_weight_gradient")
class ConvWeightGradient(_Convolution):
    """The gradient of `Conv` by its weights, from its input x and the cotangent y of its output.

    Backward: dx = conv_transpose(conj(y), g); dy = conv(conj(x), g)
    """

    kernel: Shape = (2,)

    def infer_outputs(self, x: co.Spec, y: co.Spec) -> co.Spec:
        kernel = per_axis(self.kernel, spatial_rank(x.shape), "kernel")
        expected = (x.shape[0], *y.shape[1:2], *self.window(kernel).counts(x.shape[2:]))
        check_shape("y", y.shape, expected, "the shape of the convolution's output")
        self._check_groups(x.shape[1], "channels of x")
        self._check_groups(y.shape[1], "channels of y")
        return co.Spec((y.shape[1], x.shape[1] // self.groups, *kernel), floating_dtype(x, y))

    def forward(self, ctx: co.Context, x: Array, y: Array) -> Array:
        spec = self.infer_outputs(x, y)
        x, y = widened(spec.dtype, x, y)
        dw = _patches.weight_gradient(x, y, self.window(spec.shape[2:]), self.groups)
        return dw.astype(spec.dtype, copy=False)

    def backward(self, ctx: co.Context, g: Array) -> tuple[Array, Array]:
        (x, y), (needs_x, needs_y) = ctx.inputs, ctx.needs_grad
        return (
            self._transposed(x.shape, y.shape, g.shape[2:])(conj(y), g) if needs_x else None,
            Conv(*self._shared)(conj(x), g) if needs_y else None,
        )

    def batch(self, in_axes: InAxes, x: Array, y: Array) -> Any:
        x, y = with_batch_axis(in_axes, x, y)
        if x.shape[0] == 0:
            return NotImplemented
        dw = self._regrouped(x.shape[0])(merged(x, 1), merged(y, 1))
        return unmerged(dw, x.shape[0], y.shape[2])

    def reference(self, x: Array, y: Array) -> Array:
        import jax

        spec = self.infer_outputs(x, y)
        like = jax.numpy.zeros(spec.shape, spec.dtype)
        transposed = jax.linear_transpose(lambda w: Conv(*self._shared).reference(x, w), like)
        return transposed(y.astype(spec.dtype))[0]

    def examples(self, rng: Rng) -> Examples:
        x = rng.normal(size=(2, 2 * self.groups, *[6] * len(self.kernel)))
        counts = self.window(self.kernel).counts(x.shape[2:])
        yield x, rng.normal(size=(2, self.groups, *counts))

    @classmethod
    def variants(cls) -> Iterator[ConvWeightGradient]:
        yield cls(2, ((1, 0), (0, 0)), groups=2, kernel=(2, 3))


def conv(
    x: Array,
    w: Array,
    bias: Array = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlate x `(n, c, *sizes)` with w `(o, c / groups, *kernel)` and add bias `(o,)`.

    `stride`, `padding` and `dilation` are an int or one for each spatial axis. `padding` also
    takes a pair `(before, after)` for an axis, "valid", and with stride 1, "same".
    """
    x, w = co.as_value(x, "conv: x"), co.as_value(w, "conv: w")
    if isinstance(padding, str):
        _check_ranks(x.shape, w.shape, "conv: ")
        padding = _named_padding(padding, Conv(stride, 0, dilation).window(w.shape[2:]))
    op = Conv(stride, padding, dilation, groups)
    return op(x, w) if bias is None else op(x, w, bias)


def conv_transpose(
    x: Array,
    w: Array,
    bias: Array = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
) -> Array:
    """The transpose of `conv`, for x `(n, c, *sizes)` and w `(c, o / groups, *kernel)`.

    An axis of the result has `(size - 1) * stride + (kernel - 1) * dilation + 1` positions, less
    the padding on both sides, plus `output_padding` at the end.
    """
    op = ConvTranspose(stride, padding, dilation, groups, output_padding)
    return op(x, w) if bias is None else op(x, w, bias)


def _check_ranks(x: Shape, w: Shape, prefix: str = "") -> None:
    if len(x) != len(w) or len(x) < 3:
        raise co.ShapeError(
            f"{prefix}x has shape {x} and w has shape {w}. They need the same number of axes: two "
            "of batch or channels, then at least one spatial. For a single example, pass x[None]."
        )


def _named_padding(name: str, window: Window) -> Any:
    if name == "valid":
        return 0
    if name != "same":
        raise co.InputError(f"conv: padding is {name!r}, expected 'same', 'valid' or sizes.")
    if max(window.stride) > 1:
        raise co.InputError(f"conv: padding='same' needs stride 1, got {window.stride}.")
    return tuple(((extent - 1) // 2, extent // 2) for extent in window.extent)


def _jax_conv(
    x: Array, w: Array, bias: Array, dtype: Any, window: Window, groups: int, holes: Any = None
) -> Array:
    from jax import lax

    y = lax.conv_general_dilated(
        x.astype(dtype),
        w.astype(dtype),
        window.stride,
        window.padding,
        holes,
        window.dilation,
        feature_group_count=groups,
        precision="highest",
    )
    return y if bias is None else y + along(bias.astype(dtype), 1, y.ndim)
