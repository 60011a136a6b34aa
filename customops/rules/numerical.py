"""Gradients from calls of `forward` alone: by differences, and by the complex step."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.calling.call import evaluate
from ..core.calling.context import Context
from ..core.calling.hooks import as_tuple
from ..core.errors import DefinitionError, NotDifferentiableError
from ..core.op.function import UserFunction
from ..core.op.settings import settings_of
from .columns import Columns, plain_inputs
from .exact import Backward

_SHRINK, _SHRINKINGS = 8, 10
_IMAGINARY = 2.0**-100


class _Slope(NamedTuple):
    """The outputs' change along a direction, side by side in the last axis."""

    value: Array
    error: Array
    """The largest error in each row."""
    settled: Array


class _Probe(Columns):
    """A call, with `forward` as a function of one input at a time."""

    def __init__(self, op: UserFunction, ctx: Context, rule: str) -> None:
        super().__init__(op, ctx)
        self.op, self.inputs = op, plain_inputs(ctx, rule)
        self.describe = settings_of(op).describe

    def point(self, index: int) -> Array:
        return np.broadcast_to(self.inputs[index], self.leading + self.cores[index])

    def run(self, index: int, x: Array) -> Array:
        """The outputs that have a cotangent, side by side."""
        inputs = [*self.inputs[:index], np.array(x, order="C"), *self.inputs[index + 1 :]]
        with np.errstate(all="ignore"):
            outputs = as_tuple(evaluate(self.op, inputs))
        self._outputs = [
            y if used else None for y, used in zip(outputs, self.has_grad, strict=True)
        ]
        used = [y for y in self._outputs if y is not None]
        self._eps = max(np.finfo(np.result_type(y.dtype, 1.0)).eps for y in (*used, x))
        return np.concatenate(
            [
                y.reshape(*self.leading, y.size // max(np.prod(self.leading, dtype=int), 1))
                for y in used
            ],
            -1,
        )

    def split(self, joined: Array) -> list[Array | None]:
        """The inverse of what `run` does with the outputs."""
        found: list[Array | None] = []
        for y in self._outputs:
            size = 0 if y is None else int(np.prod(y.shape[len(self.leading) :]))
            found.append(None if y is None else joined[..., :size].reshape(y.shape))
            joined = joined[..., size:]
        return found

    def slope(self, index: int, direction: Array, rtol: float) -> _Slope:
        """Extrapolated central differences, with the steps that suit each row.

        Steps start as a share of the input's size and shrink. For a tiny input, where rounding may
        hide them, a share of 1 is tried too. A result counts only if the earlier ones allow it.
        """
        x = self.point(index)
        rtol = max(rtol, 10 * float(np.finfo(x.dtype).eps) ** 0.5)
        size = self.over_core(functools.partial(np.max, initial=0), np.abs(x) * (direction != 0))
        own, unit = np.where(size == 0, 1, size), np.maximum(size, 1)
        scales = [
            own,
            *[unit] * bool(np.any(own < 1)),
            *(own / _SHRINK**k for k in range(1, _SHRINKINGS)),
        ]
        value: Array = np.nan
        last = value
        error, floor, failure = np.full(self.leading, np.inf), None, None
        for scale in scales:
            try:
                new, gap, usual, level = self._extrapolated(index, x, direction, rtol**0.5 * scale)
            except (ArithmeticError, ValueError) as refusal:  # a step left the op's domain
                failure = refusal
                continue
            floor = (
                np.nan_to_num(np.fmax(usual, level / unit / 100), posinf=0)
                if floor is None
                else floor
            )
            with np.errstate(invalid="ignore"):
                better = (gap < error) & ~(_largest(new - value) > 10 * error)
                # Two results that agree overrule one from steps that skipped whole oscillations.
                agreed = np.maximum(_largest(new - last), gap) < _largest(new) / 100
                better |= agreed & (_largest(new - value) > 10 * (error + gap))
            last = new
            value, error = np.where(better[..., None], new, value), np.where(better, gap, error)
            settled = error <= rtol * np.fmax(_largest(value), floor / 100)
            if settled.all():
                break
        if floor is None:
            raise failure  # type: ignore[misc]
        return _Slope(value, error, settled)

    def _extrapolated(
        self, index: int, x: Array, direction: Array, step: Array
    ) -> tuple[Array, ...]:
        """The slope, its error, and the sizes of the wider quotient and of the outputs."""
        step = 2.0 ** np.round(np.log2(step))  # so that x + step is exact
        ends = [
            self.run(index, (x + k * self.spread(step, x) * direction).astype(x.dtype))
            for k in (1, -1, 0.5, -0.5)
        ]
        with np.errstate(all="ignore"):
            wide, narrow = (
                (ends[0] - ends[1]) / (2 * step[..., None]),
                (ends[2] - ends[3]) / step[..., None],
            )
            gap, usual, level = map(_largest, (wide - narrow, wide, ends[0]))
            return (4 * narrow - wide) / 3, gap / 3 + 2 * self._eps * level / step, usual, level


def _largest(x: Array) -> Array:
    return np.abs(x).max(-1, initial=0)


def differences(rtol: float = 1e-5) -> Backward:
    """A `backward` that calls `forward` four or more times for each element of an input.

    Each column of the Jacobian has an estimated error of at most `rtol` times its largest entry,
    or the rule raises. Raise `rtol` for an op with noise, such as a solver with a tolerance.
    """
    if not (isinstance(rtol, float) and 0 < rtol < 1):
        raise DefinitionError(f"rules.differences: rtol must lie between 0 and 1, got {rtol!r}.")

    def backward(self: UserFunction, ctx: Context, *cotangents: Array) -> Any:
        probe = _Probe(self, ctx, "co.rules.differences")

        def column(index: int, direction: Array) -> Sequence[Array | None]:
            slope = probe.slope(index, direction, rtol)
            if not slope.settled.all():
                raise NotDifferentiableError(
                    f"differences by {probe.describe(index)} do not settle to rtol={rtol:g}. It "
                    "jumps or is not finite near this input, or it has noise: then raise rtol."
                )
            return probe.split(slope.value)

        return probe.gradients(column, cotangents)

    backward.differences_rtol = rtol  # type: ignore[attr-defined]
    return backward


def complex_step() -> Backward:
    """A `backward` for a real function whose `forward` also takes complex numbers.

    The imaginary part of f(x + i h) is h f'(x), with no difference to round. `abs`, `norm` and
    `std` lose that part, so the rule raises unless a real difference agrees with it.
    """

    def backward(self: UserFunction, ctx: Context, *cotangents: Array) -> Any:
        probe = _Probe(self, ctx, "co.rules.complex_step")
        if any(x is not None and x.dtype.kind == "c" for x in (*ctx.inputs, *cotangents)):
            raise NotDifferentiableError("co.rules.complex_step needs real inputs and outputs.")

        def stepped(index: int, direction: Array) -> Array:
            x = probe.point(index).astype(np.float64)
            step = _IMAGINARY * np.min(np.abs(x), initial=1, where=np.abs(x) > 1e-200)
            return np.imag(probe.run(index, x + 1j * step * direction)) / step

        def agrees(index: int, direction: Array) -> bool:
            """Raises if the two disagree. False if the difference is too rough to tell."""
            claimed, real = stepped(index, direction), probe.slope(index, direction, 1e-6)
            margin = 10 * real.error[..., None] + 1e-6 * np.abs(claimed)
            if np.any(np.abs(claimed - real.value) > margin):
                raise NotDifferentiableError(
                    f"the complex step by {probe.describe(index)} disagrees with a difference. "
                    "forward loses the imaginary part, as abs, norm, std, conj and .real do. "
                    "Rewrite those, or use co.rules.differences()."
                )
            return bool(real.settled.all())

        rng = np.random.default_rng(0)
        for i in np.flatnonzero(ctx.needs_grad).tolist():
            mixed = rng.uniform(0.5, 1, probe.cores[i]) * rng.choice([-1, 1], probe.cores[i])
            if not agrees(i, mixed):
                for direction in probe.basis(i):
                    agrees(i, direction)
        return probe.gradients(lambda i, direction: probe.split(stepped(i, direction)), cotangents)

    return backward
