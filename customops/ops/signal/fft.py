"""The discrete Fourier transforms. Several axes are transformed one at a time, as NumPy does.

With F the unscaled transform, `fft` is c F and `ifft` is c' F^H, where c c' = 1 / n. So the adjoint
of each is the other with the opposite `norm`. Cropping and zero-padding are adjoints too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import checked_axis, checked_int, listed_axes
from ..common.batching import FromFront, InAxes
from ..common.layout import Size, along, arange, sliced, with_size
from ..common.sizes import count
from ..common.values import cast, conj, part_dtype
from ..common.verifying import COMPLEX, REAL, Examples, Rng
from ..shape.padding import zero_padded

_OPPOSITE = {"backward": "forward", "forward": "backward", "ortho": "ortho"}


class _Transform(FromFront):
    n: Size | None = None
    """The length of the signal. Default: what the input's length implies."""
    axis: int = 0
    norm: str = "backward"

    function: ClassVar[Any]
    keeps = ()
    checks = COMPLEX

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.norm not in _OPPOSITE:
            raise co.InputError(f"norm must be one of {list(_OPPOSITE)}, got {self.norm!r}.")

    def implied_length(self, given: Size) -> Size:
        return given

    def length(self, x: Any) -> Size:
        """The length of the signal, for an input or its Spec."""
        n = self.implied_length(x.shape[self.axis]) if self.n is None else self.n
        if isinstance(n, int) and n < 1:
            raise co.ShapeError(f"expected at least one point, got {n} for shape {x.shape}.")
        return n

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        return co.Spec(with_size(x.shape, self.axis, self.length(x)), np.result_type(x.dtype, 1j))

    def forward(self, ctx: co.Context, x: Array) -> Array:
        return type(self).function(x, self.length(x), self.axis, self.norm)

    def batch(self, in_axes: InAxes, x: Array) -> tuple[Array, int]:
        return type(self)(self.n, self.axis + 1, self.norm)(x), 0

    def _adjoint(self, op: type[_Transform], ctx: co.Context, g: Array) -> Array:
        return op(self.length(ctx.specs[0]), self.axis, _OPPOSITE[self.norm])(g)

    def _like_input(self, ctx: co.Context, gradient: Array) -> Array:
        """Cropped or padded to the input's length."""
        given, wanted = gradient.shape[self.axis], ctx.specs[0].shape[self.axis]
        if self.n is None or given == wanted:
            return gradient
        padded = zero_padded(gradient, self.axis, 0, co.dims.maximum(wanted - given, 0))
        return sliced(padded, self.axis, None, wanted)

    def _copies(self, ctx: co.Context, like: Array) -> Array:
        """How often each frequency of a half spectrum is in the whole: once if it is real."""
        n = self.length(ctx.specs[0])
        twice = 2 * arange(n // 2 + 1)
        copies = np.where((twice == 0) | (twice == n), 1, 2)
        return along(cast(copies, part_dtype(like.dtype)), self.axis, like.ndim)

    def examples(self, rng: Rng) -> Examples:
        yield (rng.normal(size=(4, 5)),)

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield from (cls(), cls(3, 1, "ortho"), cls(11, 1, "forward"))


@co.register("fft.fft")
class Fft(_Transform):
    """The transform along one axis."""

    function = np.fft.fft

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return self._like_input(ctx, self._adjoint(Ifft, ctx, g))


@co.register("fft.ifft")
class Ifft(_Transform):
    """The inverse transform along one axis."""

    function = np.fft.ifft

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return self._like_input(ctx, self._adjoint(Fft, ctx, g))


@co.register("fft.rfft")
class Rfft(_Transform):
    """The first half of a real signal's spectrum.

    Backward: `irfft`, with the frequencies that it counts twice halved
    """

    function = np.fft.rfft
    checks = REAL

    def length(self, x: Any) -> Size:
        if x.dtype.kind == "c":
            raise co.InputError(f"expected a real signal, got {x.dtype}. Use np.fft.fft.")
        return super().length(x)

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        dtype = super().infer_outputs(x).dtype
        return co.Spec(with_size(x.shape, self.axis, self.length(x) // 2 + 1), dtype)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return self._like_input(ctx, self._adjoint(Irfft, ctx, g / self._copies(ctx, g)))


@co.register("fft.irfft")
class Irfft(_Transform):
    """The real signal with a given first half of its spectrum.

    Backward: `rfft`, with the frequencies that stand for a conjugate pair doubled
    """

    function = np.fft.irfft

    def implied_length(self, given: Size) -> Size:
        return 2 * (given - 1)

    def infer_outputs(self, x: co.Spec) -> co.Spec:
        dtype = np.result_type(part_dtype(x.dtype), 1.0)
        return co.Spec(super().infer_outputs(x).shape, dtype)

    def backward(self, ctx: co.Context, g: Array) -> Array:
        return self._like_input(ctx, self._adjoint(Rfft, ctx, g) * self._copies(ctx, g))


def _along_one(op: type[_Transform]) -> Callable[..., Array]:
    def transform(a: Array, n: Any = None, axis: int = -1, norm: str | None = None) -> Array:
        what = op.function.__name__
        length = None if n is None else checked_int(n, f"{what}: n")
        return op(length, checked_axis(axis, a.ndim, what), "backward" if norm is None else norm)(a)

    return co.implements(op.function)(transform)


_fft, _ifft, _rfft, _irfft = map(_along_one, (Fft, Ifft, Rfft, Irfft))


@co.implements(np.fft.hfft)
def _hfft(a: Array, n: Any = None, axis: int = -1, norm: str | None = None) -> Array:
    return _irfft(conj(a), n, axis, _OPPOSITE.get(norm or "backward", norm))


@co.implements(np.fft.ihfft)
def _ihfft(a: Array, n: Any = None, axis: int = -1, norm: str | None = None) -> Array:
    return conj(_rfft(a, n, axis, _OPPOSITE.get(norm or "backward", norm)))


def _along_several(function: Any, default: Any, last: Callable[..., Array], others: Any) -> None:
    what = function.__name__

    @co.implements(function)
    def transform(a: Array, s: Any = None, axes: Any = default, norm: str | None = None) -> Array:
        if axes is None and s is not None:
            axes = range(-len(s), 0)
        axes = listed_axes(axes, a.ndim, what)
        if s is not None and len(s) != len(axes):
            raise co.ShapeError(f"{what}: got {len(s)} lengths for {len(axes)} axes.")
        if not axes and last is not others:
            raise co.ShapeError(f"{what}: expected at least one axis to transform.")
        pairs = zip([None] * len(axes) if s is None else s, axes, strict=True)
        lengths = [(None if n == -1 else n, axis) for n, axis in pairs]
        if last is _irfft and s is not None and s[-1] == -1:
            lengths[-1] = a.shape[axes[-1]], axes[-1]
        steps = [(others, *pair) for pair in lengths[:-1]]
        steps += [(last, *pair) for pair in lengths[-1:]]
        for step, n, axis in steps if last is _irfft else reversed(steps):
            a = step(a, n, axis, norm)
        return a


for _plane, _space, _last, _others in (
    (np.fft.fft2, np.fft.fftn, _fft, _fft),
    (np.fft.ifft2, np.fft.ifftn, _ifft, _ifft),
    (np.fft.rfft2, np.fft.rfftn, _rfft, _fft),
    (np.fft.irfft2, np.fft.irfftn, _irfft, _ifft),
):
    _along_several(_plane, (-2, -1), _last, _others)
    _along_several(_space, None, _last, _others)


def _route_shift(function: Any, sign: int) -> None:
    what = function.__name__

    @co.implements(function)
    def shift(x: Array, axes: Any = None) -> Array:
        for axis in listed_axes(axes, x.ndim, what):
            x = np.roll(x, sign * (count(x, axis) // 2), axis)
        return x


_route_shift(np.fft.fftshift, 1)
_route_shift(np.fft.ifftshift, -1)
