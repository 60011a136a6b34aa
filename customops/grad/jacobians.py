"""`jacobian` and `hessian`: the pullback, mapped over a basis of cotangents."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.spec import FLOATING, Spec
from ..core.tracing.tensor import full
from . import batching, boundary
from .reverse import ArgNums, Recording, Selection

__all__ = ["hessian", "jacobian"]


def jacobian(
    f: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The function that gives the Jacobian of `f`, by reverse mode.

    For each array of the result it holds a copy of the arguments' structure, with blocks of shape
    `output.shape + input.shape`. The rows of a real output are gradients as `grad` gives them. A
    complex function of a complex input has a Jacobian only if it is `holomorphic`.
    """
    return _jacobian("jacobian", f, argnums, has_aux, holomorphic)


def hessian(
    f: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The function that gives the Jacobian of the Jacobian of `f`.

    Both passes are reverse mode, which asks the least of an op: a `backward` that can be traced.
    """
    first = _jacobian("hessian", f, argnums, has_aux, holomorphic)
    return _jacobian("hessian", first, argnums, has_aux, holomorphic)


def _jacobian(
    transform: str, f: Callable[..., Any], argnums: ArgNums, has_aux: bool, holomorphic: bool
) -> Callable[..., Any]:
    selection = Selection(transform, argnums)

    @boundary.wraps(f, transform)
    def derivative(*args: Any, **kwargs: Any) -> Any:
        run = selection.record(f, args, kwargs, has_aux)
        complex_input = any(spec.dtype.kind == "c" for spec in run.input_specs)
        blocks = []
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
            blocks.append(selection.rebuild(run, boundary.results(_blocks(run, index))))
        result = run.result.rebuild(blocks)
        return (result, run.aux) if has_aux else result

    return derivative


def _blocks(run: Recording, index: int) -> list[Array]:
    """The derivative of one output by each input."""
    rows = _rows(run, index, 1)
    if run.output_specs[index].dtype.kind != "c":
        return rows
    # A cotangent c pulls back to conj(J).T @ c, of which a real input keeps the real part.
    if all(row.dtype.kind == "c" for row in rows):
        return [np.conjugate(row) for row in rows]
    return [
        np.conjugate(row) if row.dtype.kind == "c" else row + 1j * imaginary
        for row, imaginary in zip(rows, _rows(run, index, 1j), strict=True)
    ]


def _rows(run: Recording, index: int, unit: complex) -> list[Array]:
    spec = run.output_specs[index]
    size = operator.index(spec.size)

    def gradients(seed: Array) -> list[Array]:
        seeds = [seed if i == index else None for i in range(len(run.output_specs))]
        masks = [g if g is None else g != 0 for g in seeds] if size > 1 else ()
        return run.gradients(seeds, masks=masks)

    if not size:
        return [full(Spec(spec.shape + x.shape, x.dtype), 0) for x in run.input_specs]
    basis = (unit * np.eye(size, dtype=spec.dtype)).reshape(size, *spec.shape)
    rows = gradients(basis[0, ...]) if size == 1 else batching.vmap(gradients)(basis)
    pairs = zip(rows, run.input_specs, strict=True)
    return [row.reshape(spec.shape + x.shape) for row, x in pairs]
