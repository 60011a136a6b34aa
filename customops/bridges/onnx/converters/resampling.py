"""Weighted sums of the entries around computed coordinates, and grids of such coordinates."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.errors import ShapeError, UnsupportedError
from ....core.tracing.tensor import Tensor, symbolic
from ....ops.common.arguments import checked_axes
from ....ops.common.layout import along, arange
from ....ops.common.sizes import count, positions
from ....ops.index.gathering import Gather
from ....ops.index.taking import take
from .. import folding
from ..formulas import at_least_single
from ._table import converts

Transform = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda c: np.ceil(c - 0.5),
    "round_prefer_ceil": lambda c: np.floor(c + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_LARGEST_DENOMINATOR = 128
_LONGEST_AXIS = 1 << 16


class _Axis(NamedTuple):
    """One axis of a result. The scale is `new / old`, kept apart so that ties are exact."""

    places: Array
    new: Any
    old: Any


def _length(x: Array, axis: int) -> Array:
    return folding.size_of(x, axis).astype(np.float64)


def _by_scale(x: Array, axis: int, scale: Any) -> _Axis | None:
    given = folding.known(scale)
    if given == [1]:
        return None
    ratio: tuple[Any, Any] = scale.astype(np.float64), 1
    if given is not None:
        if not 0 < given[0] < math.inf:
            raise ShapeError(f"a scale must be positive, got {given[0]}")
        p, q = Fraction(given[0]).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
        if np.float32(p / q) == np.float32(given[0]):
            ratio = p, q
            if _rounds_alike(p, q):
                # floor(n * p / q) entries, in a form that follows n.
                return _Axis(positions(np.tile(positions(x, axis), p)[q - 1 :: q], 0), p, q)
    (size,) = folding.sizes(np.floor(_length(x, axis).astype(np.float32) * scale).astype(np.int64))
    return _Axis(arange(size), *ratio)


def _rounds_alike(p: int, q: int) -> bool:
    """Runtimes multiply a length by the scale in float32, where 60 * 1.05 is below 63."""
    n = np.arange(0, _LONGEST_AXIS, q)
    return np.array_equal(np.floor(n.astype(np.float32) * np.float32(p / q)), n // q * p)


def _by_sizes(x: Array, axes: Sequence[int], sizes: Array, policy: str) -> list[_Axis | None]:
    if policy == "stretch":
        # An axis stays if it is given its own size: by name, or as the batch or the channels.
        wanted = folding.entries(sizes, copying=x if tuple(axes) == tuple(range(x.ndim)) else None)
        found: list[_Axis | None] = []
        for i, (axis, size) in enumerate(zip(axes, wanted, strict=True)):
            same = size == x.shape[axis] and (axis < 2 or isinstance(size, dims.Dim))
            copied = size == 0 and sizes.node.kind != "constant"
            if size is not None and (copied or same):
                found.append(None)
                continue
            places = arange(folding.sizes(sizes[i])[0])
            found.append(_Axis(places, sizes[i].astype(np.float64), _length(x, axis)))
        return found
    lengths = folding.shape_of(x, axes).astype(np.float64)
    scale = (np.min if policy == "not_larger" else np.max)(sizes / lengths)
    rounded = folding.sizes(np.floor(scale * lengths + 0.5).astype(np.int64))
    return [_Axis(arange(size), scale, 1) for size in rounded]


def _coordinates(target: _Axis, n: Array, transform: str, region: Any) -> Array:
    """Where each entry of the result lies along the input's axis of length `n`."""
    places, new, old = target
    if not isinstance(places, Tensor):
        places = symbolic(places, places.dtype)
    i, m = places.astype(np.float64), count(places, 0).astype(np.float64)
    centres = (i + 0.5) * old / new
    match transform:
        case "asymmetric":
            return i * old / new
        case "align_corners":
            return i * (n - 1) / np.maximum(m - 1, 1)
        case "tf_half_pixel_for_nn":
            return centres
        case "pytorch_half_pixel":
            return np.where(m > 1, centres - 0.5, 0)
        case "half_pixel_symmetric":
            return (n - m * old / new) / 2 + centres - 0.5
        case "tf_crop_and_resize":
            start, end = region
            steps = i * (end - start) * (n - 1) / np.maximum(m - 1, 1)
            return np.where(m > 1, steps, (end - start) * (n - 1) / 2) + start * (n - 1)
    return centres - 0.5


def _cubic(distance: Array, a: float) -> Array:
    """Keys' kernel."""
    t = np.abs(distance)
    near, far = ((a + 2) * t - (a + 3)) * t * t + 1, ((a * t - 5 * a) * t + 8 * a) * t - 4 * a
    return np.where(t <= 1, near, np.where(t < 2, far, 0))


def _taps(
    coordinates: Array, target: _Axis, cubic_a: float | None, antialias: bool
) -> tuple[Array, Array]:
    """The entries that each coordinate reads, one row for each tap, and their weights."""
    reach, stretch = 1 if cubic_a is None else 2, 1.0
    if antialias:
        stretch = np.minimum(symbolic(np.array(1.0), np.float64) * target.new / target.old, 1)
        (reach,) = folding.sizes(np.ceil(reach / stretch).astype(np.int64))
    taps = np.floor(coordinates) + (arange(2 * reach) + 1 - reach)[:, None]
    distance = (taps - coordinates) * stretch
    weights = np.maximum(1 - np.abs(distance), 0) if cubic_a is None else _cubic(distance, cubic_a)
    return taps, weights


@converts("Resize")
def _resize(
    x: Array,
    roi: Array = None,
    scales: Array = None,
    sizes: Array = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: Transform = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Array:
    if opset < 11:
        return _upsample(x, roi, mode=mode)  # type: ignore[arg-type]
    transform, axes = coordinate_transformation_mode, checked_axes(axes, x.ndim, "axes")
    given = [v for v in (scales, sizes) if v is not None and v.size != 0]
    if len(given) != 1 or given[0].shape != (len(axes),):
        raise ShapeError(f"expected either scales or sizes, for {len(axes)} axes")
    if given[0] is sizes:
        targets = _by_sizes(x, axes, sizes, keep_aspect_ratio_policy)
    else:
        targets = [_by_scale(x, axis, scales[i]) for i, axis in enumerate(axes)]
    crops = transform == "tf_crop_and_resize"
    if crops and (given[0] is scales or roi is None):
        raise UnsupportedError("tf_crop_and_resize is supported only with roi and sizes")
    if mode != "nearest" and x.dtype.kind != "f":
        raise UnsupportedError(f"mode={mode!r} is not supported for dtype {x.dtype}")

    y = x
    for i, (axis, target) in enumerate(zip(axes, targets, strict=True)):
        if target is None and transform not in ("tf_crop_and_resize", "tf_half_pixel_for_nn"):
            continue
        target, n = target or _Axis(positions(x, axis), 1, 1), _length(x, axis)
        region = roi[i :: len(axes)].astype(np.float64) if crops else None
        coordinates = _coordinates(target, n, transform, region)
        if mode == "nearest":
            nearest = _ROUNDINGS[nearest_mode](coordinates)
            y = take(y, np.clip(nearest, 0, n - 1).astype(np.int64), axis)
        else:
            cubic_a = cubic_coeff_a if mode == "cubic" else None
            taps, weights = _taps(coordinates, target, cubic_a, bool(antialias))
            if exclude_outside:
                weights = np.where((taps < 0) | (taps >= n), 0, weights)
            if exclude_outside or antialias:
                total = np.sum(weights, 0)
                weights = weights / np.where(total == 0, 1, total)
            weights = weights.astype(x.dtype)[(..., *[None] * (x.ndim - 1 - axis))]
            y = np.sum(take(y, np.clip(taps, 0, n - 1).astype(np.int64), axis) * weights, axis)
        if crops:
            outside = along((coordinates < 0) | (coordinates > n - 1), axis, x.ndim)
            y = np.where(outside, np.array(extrapolation_value).astype(x.dtype), y)
    return y


@converts("Upsample")
def _upsample(x: Array, scales: Any, *, mode: Literal["nearest", "linear"] = "nearest") -> Array:
    """Also Resize in opset 10. Along an axis that shrinks, the nearest entry is the next one."""
    if not isinstance(scales, Tensor):
        scales = symbolic(np.array(scales), np.float32)
    resize = functools.partial(_resize, opset=11, coordinate_transformation_mode="asymmetric")
    if mode == "linear":
        return resize(x, None, scales, mode=mode)
    shrunk = resize(x, None, np.minimum(scales, 1), nearest_mode="ceil")
    return resize(shrunk, None, np.maximum(scales, 1), nearest_mode="floor")


@converts("AffineGrid")
def _affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    """The standard's definition squeezes without axes, which needs a fixed batch size."""
    lengths = folding.sizes(size[2:])
    rank = len(lengths)
    if not dims.compatible(theta.shape[1:], (rank, rank + 1)):
        raise ShapeError(f"expected theta of shape (batch, {rank}, {rank + 1}), got {theta.shape}")
    columns = at_least_single(theta)[(slice(None), *[None] * rank)]
    grid = columns[..., rank]
    for i, length in enumerate(lengths):
        n = size[i + 2].astype(columns.dtype)
        span = np.maximum(n - 1, 1) if align_corners else n
        centres = (2 * arange(length).astype(columns.dtype) + 1 - n) / span
        grid = grid + columns[..., rank - 1 - i] * along(centres, i + 1, rank + 2)
    return grid


@converts("GridSample")
def _grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Array:
    def inside(c: Array, n: Array) -> Array:
        if padding_mode == "reflection":
            low, span = (0, np.maximum(n - 1, 1)) if align_corners else (-0.5, n)
            c = low + span - np.abs((c - low) % (2 * span) - span)
        return np.clip(c, 0, n - 1)

    rank, choices = x.ndim - 2, []
    for i in range(rank):
        n, c = count(x, i + 2).astype(grid.dtype), grid[..., rank - 1 - i]
        c = (c + 1) / 2 * (n - 1) if align_corners else ((c + 1) * n - 1) / 2
        if padding_mode != "zeros" and not mode.endswith("cubic"):
            c = inside(c, n)
        low = np.floor(c)
        if mode == "nearest":
            taps = [(np.rint(c), np.ones((), grid.dtype))]
        elif mode.endswith("linear"):
            taps = [(low, 1 - (c - low)), (low + 1, c - low)]
        else:
            taps = [(low + k, _cubic(c - low - k, -0.75)) for k in range(-1, 3)]
        if padding_mode == "zeros":
            taps = [(tap, np.where((tap >= 0) & (tap < n), w, 0)) for tap, w in taps]
        choices.append([(inside(tap, n).astype(np.int64), w) for tap, w in taps])

    channels_last, terms = np.moveaxis(x, 1, -1), []
    for corner in itertools.product(*choices):
        indices, weights = zip(*corner, strict=True)
        weight = functools.reduce(np.multiply, weights)
        terms.append(Gather(1)(channels_last, *indices) * weight[..., None])
    return np.moveaxis(functools.reduce(np.add, terms), -1, 1)
