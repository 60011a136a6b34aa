"""`jacobian` and `hessian`: one recording, swept with a basis of directions, a chunk at a time."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from ..core.arrays import Array
from ..core.calling import context
from ..core.calling.rules import Derivatives
from ..core.errors import InputError, NotDifferentiableError
from ..core.op.settings import settings_of
from ..core.spec import FLOATING, Spec
from ..core.tracing.tensor import full, has_data
from . import batching, boundary
from .linearizing import Linearized
from .reverse import ArgNums, Recording, Selection

__all__ = ["hessian", "jacobian"]

P = ParamSpec("P")

_MODES = ("auto", "forward", "reverse")
_CHUNK_BYTES = 1 << 21
"""How large the largest value of a sweep may become for a chunk of directions."""


def jacobian(
    f: Callable[P, Any],
    argnums: ArgNums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    mode: str = "auto",
    chunk_size: int | None = None,
) -> Callable[P, Any]:
    """The function that gives the Jacobian of `f`.

    For each array of the result it holds a copy of the arguments' structure, with blocks of shape
    `output.shape + input.shape`. The rows of a real output are gradients as `grad` gives them. A
    complex function of a complex input has a Jacobian only if it is `holomorphic`.

    `mode` is "reverse", "forward" or "auto". That gives reverse mode's result, and gets it by
    forward mode where there are far more outputs than inputs and the two agree. `chunk_size` is
    the number of rows or columns that are computed at once.
    """
    if not isinstance(mode, str) or mode not in _MODES:
        raise InputError(f"jacobian: mode must be one of {list(_MODES)}, got {mode!r}.")
    if not (chunk_size is None or (isinstance(chunk_size, int | np.integer) and chunk_size > 0)):
        raise InputError(f"jacobian: chunk_size must be a positive int, got {chunk_size!r}.")
    return _jacobian("jacobian", f, argnums, has_aux, holomorphic, mode, chunk_size)


def hessian(
    f: Callable[P, Any], argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Any]:
    """The function that gives the Jacobian of the Jacobian of `f`.

    Both passes are reverse mode, which asks the least of an op: a `backward` that can be traced.
    """
    first = _jacobian("hessian", f, argnums, has_aux, holomorphic)
    return _jacobian("hessian", first, argnums, has_aux, holomorphic)


def _jacobian(
    transform: str,
    f: Callable[..., Any],
    argnums: ArgNums,
    has_aux: bool,
    holomorphic: bool,
    mode: str = "reverse",
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    selection = Selection(transform, argnums)

    @boundary.wraps(f, transform)
    def derivative(*args: Any, **kwargs: Any) -> Any:
        run = selection.record(f, args, kwargs, has_aux)
        complex_input = any(spec.dtype.kind == "c" for spec in run.input_specs)
        for index, spec in enumerate(run.output_specs):
            what = f"{transform}: the function's result{run.result.path(index)} is {spec.dtype}"
            if spec.dtype.kind not in FLOATING:
                raise InputError(f"{what}, which has no derivative. Return it with has_aux=True.")
            if spec.dtype.kind == "c" and complex_input and not holomorphic:
                raise InputError(
                    f"{what} and an argument is complex, so no single complex matrix need be the "
                    "derivative. Pass holomorphic=True if the function is, or split the argument "
                    "into its real and imaginary parts."
                )
        sweeps = _Sweeps(run, chunk_size)
        blocks = sweeps.by_columns() if mode == "forward" else None
        if mode == "auto" and sweeps.favour_columns():
            blocks = sweeps.checked_columns()
        if blocks is None:
            blocks = list(map(sweeps.by_rows, range(len(run.output_specs))))
        result = run.result.rebuild(selection.rebuild(run, boundary.results(x)) for x in blocks)
        return (result, run.aux) if has_aux else result

    return derivative


class _Sweeps:
    """The Jacobian of a recording, as a block for each output and each input."""

    def __init__(self, run: Recording, chunk_size: int | None) -> None:
        self._run, self._chunk_size = run, chunk_size
        self._inputs, self._outputs = run.input_specs, run.output_specs
        self._contexts = [ctx for ctx, _, _ in run.calls()[0]]

    @functools.cached_property
    def _chunk(self) -> int:
        specs = [*self._inputs, *self._outputs]
        specs += (spec for ctx in self._contexts for spec in context.output_specs(ctx))
        if not all(map(has_data, self._run.outer)):  # a graph would repeat the sweep for each
            return self._chunk_size or sys.maxsize
        largest = max(spec.size * spec.dtype.itemsize for spec in specs)
        return self._chunk_size or max(_CHUNK_BYTES // max(largest, 1), 1)

    def _mapped(
        self, sweep: Callable[[Array], Derivatives], spec: Spec, unit: complex, places: Array
    ) -> list[Array]:
        """`sweep` of the unit vector at each of the flat `places`, stacked along the first axis."""

        def units(places: Array) -> Array:
            basis = np.zeros((len(places), operator.index(spec.size)), spec.dtype)
            basis[np.arange(len(places)), places] = unit
            return basis.reshape(len(places), *spec.shape)

        def chunk(places: Array) -> Derivatives:
            if len(places) > 1:
                return batching.vmap(sweep)(units(places))
            return [y if y is None else y[None] for y in sweep(units(places)[0, ...])]

        size = self._chunk if len(places) > 1 else 1
        chunks = [chunk(places[start : start + size]) for start in range(0, len(places), size)]
        return [
            parts[0] if len(parts) == 1 or parts[0] is None else np.concatenate(parts)
            for parts in zip(*chunks, strict=True)
        ]

    def _rows(self, index: int, places: Array) -> list[Array]:
        """Some rows of one output's derivative by each input."""
        spec = self._outputs[index]

        def gradients(seed: Array) -> Derivatives:
            seeds = [seed if i == index else None for i in range(len(self._outputs))]
            masks = [g if g is None else g != 0 for g in seeds] if spec.size > 1 else ()
            return self._run.gradients(seeds, masks=masks)

        rows = self._mapped(gradients, spec, 1, places)
        if spec.dtype.kind != "c":
            return rows
        # A cotangent c pulls back to conj(J).T @ c, of which a real input keeps the real part.
        real = any(x.dtype.kind == "f" for x in self._inputs)
        others = self._mapped(gradients, spec, 1j, places) if real else rows
        return [
            row if row is None else np.conjugate(row) if row.dtype.kind == "c" else row + 1j * other
            for row, other in zip(rows, others, strict=True)
        ]

    def by_rows(self, index: int) -> list[Array]:
        y = self._outputs[index]
        if not y.size:
            return [_empty(y, x) for x in self._inputs]
        pairs = zip(self._rows(index, np.arange(operator.index(y.size))), self._inputs, strict=True)
        return [row if row is None else row.reshape(y.shape + x.shape) for row, x in pairs]

    def by_columns(self, warn: bool = True) -> list[list[Array]]:
        linear = functools.partial(Linearized(self._run), warn=warn)
        columns = [self._columns(linear, index) for index in range(len(self._inputs))]
        return [[column[i] for column in columns] for i in range(len(self._outputs))]

    def _columns(self, linear: Callable[..., Derivatives], index: int) -> list[Array]:
        """Each output's derivative by one input."""
        x = self._inputs[index]
        if x.dtype.kind not in FLOATING or not x.size:
            return [_empty(y, x) for y in self._outputs]

        def push(direction: Array) -> Derivatives:
            return linear([direction if i == index else None for i in range(len(self._inputs))])

        places = np.arange(operator.index(x.size))
        columns = self._mapped(push, x, 1, places)
        if x.dtype.kind == "c" and any(y.dtype.kind != "c" for y in self._outputs):
            pairs = zip(columns, self._mapped(push, x, 1j, places), strict=True)
            columns = [a if a.dtype.kind == "c" else a + 1j * b for a, b in pairs]
        return [
            np.moveaxis(column, 0, -1).reshape(y.shape + x.shape).astype(_dtype(y, x), "C")
            for column, y in zip(columns, self._outputs, strict=True)
        ]

    def favour_columns(self) -> bool:
        """Whether forward mode is much cheaper, with values at hand by which to check it."""
        if self._run.outer or any(x.dtype.kind == "c" for x in self._inputs):
            return False
        columns = sum(x.size for x in self._inputs if x.dtype.kind in FLOATING)
        return sum(y.size for y in self._outputs) >= max(4 * columns, 32) and not any(
            settings_of(context.op_of(ctx)).checks.surrogate for ctx in self._contexts
        )

    def checked_columns(self) -> list[list[Array]] | None:
        """Forward mode's result, if reverse mode gives the same for a random sum of its rows.

        It need not: a `backward` may clip its cotangent, or disagree with a `jvp`. Rows that are
        not finite are left to reverse mode, which knows the elements that they do not depend on.
        """
        try:
            with np.errstate(all="ignore"):
                blocks = self.by_columns(warn=False)
        except NotDifferentiableError:
            return None
        rng, seeds, unsound = np.random.default_rng(0), [], []
        for y, row in zip(self._outputs, blocks, strict=True):
            flat = [x.reshape(y.size, -1) for x in row if x is not None and x.size]
            finite = functools.reduce(np.logical_and, (np.isfinite(x).all(1) for x in flat), True)
            weights = rng.uniform(1, 2, (2, y.size)) * rng.choice([-1, 1], (2, y.size)) * finite
            weights = weights[0] + 1j * weights[1] if y.dtype.kind == "c" else weights[0]
            seeds.append(weights.astype(y.dtype).reshape(y.shape))
            unsound.append(np.flatnonzero(weights == 0))
        if not self._agree(blocks, seeds):
            return None
        for index, places in enumerate(unsound):
            rows = self._rows(index, places) if len(places) else ()
            for block, found in zip(blocks[index], rows, strict=False):
                if block is not None:
                    block.reshape(self._outputs[index].size, *found.shape[1:])[places] = found
        return blocks

    def _agree(self, blocks: list[list[Array]], seeds: list[Array]) -> bool:
        specs = [*self._inputs, *self._outputs]
        rtol = max(
            *(float(np.finfo(x.dtype).eps) ** 0.5 for x in specs if x.dtype.kind in FLOATING),
            *(settings_of(context.op_of(ctx)).checks.rtol or 0 for ctx in self._contexts),
            0,
        )
        for i, gradient in enumerate(self._run.gradients(seeds, masks=[g != 0 for g in seeds])):
            if gradient is not None:
                pairs = zip(seeds, blocks, strict=True)
                terms = np.concatenate(
                    [
                        (g[g != 0].conj() * np.moveaxis(row[i][g != 0], 0, -1)).real
                        for g, row in pairs
                    ],
                    -1,
                )
                if not np.all(abs(terms.sum(-1) - gradient) <= rtol * abs(terms).sum(-1)):
                    return False
        return True


def _dtype(y: Spec, x: Spec) -> np.dtype[Any]:
    """A block has its input's precision."""
    return np.result_type(x.dtype, 1j) if y.dtype.kind == "c" else x.dtype


def _empty(y: Spec, x: Spec) -> Array | None:
    """The block of an output or an input without elements. An integer input has none."""
    return full(Spec(y.shape + x.shape, x.dtype), 0) if x.dtype.kind in FLOATING else None
