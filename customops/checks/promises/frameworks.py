"""Through each installed framework, the op gives the same values and gradients as in NumPy."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ... import bridges
from ...core import dims
from ...core.arrays import Array
from ...core.calling import hooks
from ...core.op.function import UserFunction
from ...core.spec import Spec
from ..measures import first_difference
from ..points import Point
from ..report import Finding
from ..subjects import Arrays, Failure, calling
from ..trial import Trial

__all__: list[str] = []

Run = Callable[[UserFunction, Point], list[Array | None]]


def check_frameworks(trial: Trial, points: Sequence[Point]) -> None:
    if not hooks.can_infer(trial.op):
        message = "the bridges need a signature or infer_outputs, and the op has neither."
        for point in points[:1]:
            trial.add(Finding("raised", message), point.case)
        return
    for title, module, run in (("JAX", "jax", _in_jax), ("PyTorch", "torch", _in_torch)):
        if importlib.util.find_spec(module) is None:
            trial.note(f"{title} is not installed, so its bridge was not checked")
            continue
        for point in points:
            specs = hooks.as_tuple(hooks.infer(trial.op, [Spec.of(x) for x in point.inputs]))
            if not all(dims.is_static(spec.shape) for spec in specs):
                trial.note(
                    "the size of an output depends on the data, so the bridges were not checked"
                )
                return
            for finding in _compare(trial, point, title, run):
                trial.add(finding, point.case)


def _compare(trial: Trial, point: Point, title: str, run: Run) -> Iterator[Finding]:
    try:
        with calling(f"the {title} bridge"):
            got = run(trial.op, point)
        expected = point.results(point.run())
    except Failure as failure:
        yield Finding(failure.cause, str(failure))
        return
    trial.checked[f"the {title} bridge"] = None
    rtol = trial.tolerance(point)
    if found := first_difference(
        point.result_names(), "NumPy", got, expected, rtol, point.rounding
    ):
        yield Finding(
            "mismatch", f"through {title}, {found[0]} differs from NumPy's.", comparison=found[1]
        )


def _placed(point: Point, gradients: Arrays) -> list[Array | None]:
    found = dict(zip(point.wanted, gradients, strict=False))
    return [found.get(i) for i in range(len(point.inputs))]


def _in_jax(op: UserFunction, point: Point) -> list[Array | None]:
    import jax

    function = bridges.to_jax(op)
    seeds = {j: g for j, g in enumerate(point.cotangents) if g is not None}

    def loss(wanted: Arrays, inputs: Arrays) -> tuple[Any, Any]:
        given = dict(enumerate(inputs)) | dict(zip(point.wanted, wanted, strict=False))
        outputs = hooks.as_tuple(function(*given.values()))
        return sum(
            ((outputs[j] * np.conjugate(g)).real.sum() for j, g in seeds.items()), 0.0
        ), outputs

    with jax.enable_x64(True):
        wanted = [point.inputs[i] for i in point.wanted] if seeds else []
        gradients, outputs = jax.jit(jax.grad(loss, has_aux=True))(wanted, point.inputs)
        return [
            *map(np.asarray, outputs),
            *_placed(point, [np.conjugate(np.asarray(g)) for g in gradients]),
        ]


def _in_torch(op: UserFunction, point: Point) -> list[Array | None]:
    import torch

    inputs = [
        torch.tensor(x, requires_grad=needed)
        for x, needed in zip(point.inputs, point.needs, strict=True)
    ]
    with torch.enable_grad():
        outputs = hooks.as_tuple(bridges.to_torch(op)(*inputs))
    seeds = {
        j: torch.tensor(g)
        for j, g in enumerate(point.cotangents)
        if g is not None and outputs[j].requires_grad
    }
    wanted = [inputs[i] for i in point.wanted]
    gradients = [torch.zeros_like(x) for x in wanted]
    if seeds:
        gradients = list(
            torch.autograd.grad(
                [outputs[j] for j in seeds], wanted, list(seeds.values()), materialize_grads=True
            )
        )
    return [
        *(y.numpy(force=True) for y in outputs),
        *_placed(point, [g.numpy(force=True) for g in gradients]),
    ]
