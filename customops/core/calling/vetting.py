"""Two mistakes in a user's `backward` that the engine can see without the verifier.

A gradient in a buffer that the next call overwrites is copied. A rule that was written for real
numbers is compared with a difference when it first meets complex ones.
"""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import dims
from ..arrays import Array
from ..errors import hook_error
from ..spec import FLOATING
from .context import Context
from .hooks import as_tuple, recorded_forward

if TYPE_CHECKING:
    from ..op.function import UserFunction

_is_off = contextvars.ContextVar("unvetted", default=False)
_references, _ndarray = sys.getrefcount, np.ndarray


@contextlib.contextmanager
def unvetted() -> Iterator[None]:
    """Within the block, rules show their faults as they are."""
    token = _is_off.set(True)
    try:
        yield
    finally:
        _is_off.reset(token)


ALONE = 2
"""What `getrefcount(result := backward(...))` gives if nothing else holds the result."""


def vetted(result: Any, references: int, op: UserFunction, ctx: Context) -> Any:
    """What `backward` returned, in memory of its own. `references` is counted as for `ALONE`."""
    is_held = references > ALONE
    for _, dtype in ctx._input_types:
        if dtype.kind == "c":
            _check_complex(op, ctx)
            break
    if type(result) is _ndarray:
        return _own(result, is_held) if is_held or result.base is not None else result
    if type(result) is not tuple and type(result) is not list:
        return result
    held = [is_held or _references(result[i]) > 2 for i in range(len(result))]
    return tuple(map(_own, result, held))


def _own(g: Any, is_held: bool) -> Any:
    """The engine's own arrays are read-only, and never change."""
    if type(g) is not _ndarray or not g.flags.writeable:
        return g
    if not is_held and g.base is not None:
        is_held = _references(g.base) > 2 or type(g.base) is not _ndarray or g.base.base is not None
    return g.copy("K") if is_held and not _is_off.get() else g


def _check_complex(op: UserFunction, ctx: Context) -> None:
    """A rule that is also wrong for real values is taken to be a surrogate, and left alone."""
    settings, types = op.__settings__, ctx._input_types
    key = tuple(dtype.kind for _, dtype in types), ctx.needs_grad
    is_declared = any(name.startswith("complex") for name in settings.checks.dtypes)
    if is_declared or settings.checks.surrogate or key in settings.vetted or _is_off.get():
        return
    if not all(dims.is_static(shape) for shape, _ in types):
        return
    rng = np.random.default_rng(0)
    inputs = [
        x if type(x) is _ndarray else _drawn(rng, shape, dtype, 1j) * (dtype.kind in FLOATING)
        for x, (shape, dtype) in zip(ctx._inputs or [None] * len(types), types, strict=True)
    ]
    if not any(x.imag.any() for x in inputs):
        return  # a real rule is right so far
    # A slight phase, as at the start of a fit, would hide the fault for all later calls.
    inputs = [x * _drawn(rng, x.shape, x.dtype, 1j) if x.dtype.kind == "c" else x for x in inputs]
    with unvetted(), np.errstate(all="ignore"):
        is_right = _agrees(op, inputs, ctx.needs_grad, 1j)
        reals = [np.asarray(x.real, x.dtype) for x in inputs]
        if is_right is False and _agrees(op, reals, ctx.needs_grad, 0):
            message = (
                "the gradient is right for real values but wrong for complex ones, which "
                "checks.dtypes does not list. A gradient is dL/dRe + i dL/dIm, so a slope needs "
                'np.conj. Mend the rule, add "complex128" to checks.dtypes, and run co.verify.'
            )
            raise hook_error(op, "backward", message, "conjugate")
    settings.vetted.add(key)


def _agrees(op: UserFunction, inputs: Sequence[Array], needs: Any, unit: complex) -> bool | None:
    """Whether the rule gives the slope along a random direction. None if that is not clear."""
    rng = np.random.default_rng(1)
    inputs = [np.asarray(x) for x in inputs]
    moves = [
        _drawn(rng, x.shape, x.dtype, unit) * np.where(x == 0, 1, abs(x)) if needed else None
        for x, needed in zip(inputs, needs, strict=True)
    ]

    def height(step: float) -> float:
        moved = [
            x if v is None else np.asarray(x + step * v, x.dtype)
            for x, v in zip(inputs, moves, strict=True)
        ]
        return _inner(seeds, as_tuple(recorded_forward(op, moved, needs)[0]))

    try:
        result, ctx = recorded_forward(op, inputs, needs)
        seeds = [
            _drawn(rng, y.shape, y.dtype, unit) if y.dtype.kind in FLOATING else None
            for y in as_tuple(result)
        ]
        ctx.has_grad = tuple(g is not None for g in seeds)
        found = op.backward(ctx, *(g if g is None else g.copy() for g in seeds))
        claim = _inner(moves, found if isinstance(found, tuple | list) else (found,))
        fine, coarse = ((height(h) - height(-h)) / (2 * h) for h in (1e-3, 4e-3))
    except Exception:  # the op need not take these values
        return None
    if not (abs(fine - coarse) < 3e-3 * abs(fine) and np.isfinite(claim)):
        return None
    return bool(abs(claim - fine) <= 0.02 * abs(fine))


def _inner(weights: Sequence[Array | None], values: Sequence[Array | None]) -> float:
    pairs = zip(weights, values, strict=True)
    terms = (np.conj(a, dtype=complex) * b for a, b in pairs if a is not None and b is not None)
    return float(sum(np.sum(term).real for term in terms))


def _drawn(rng: np.random.Generator, shape: Any, dtype: np.dtype[Any], unit: complex) -> Array:
    real, imaginary = rng.uniform(0.3, 1, (2, *shape))
    return np.asarray(real + unit * imaginary if dtype.kind == "c" else real, dtype)
