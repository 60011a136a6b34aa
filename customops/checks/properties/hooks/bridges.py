"""Through each installed framework, the op gives the same values and gradients as in NumPy."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .... import bridges
from ....core import dims
from ....core.calling import hooks
from ....core.errors import TracingError
from ....core.op.function import UserFunction
from ....core.spec import Spec
from ...findings import Finding
from ...inputs.points import Point
from ...measures import replaced
from ...subjects.failures import Failure, calling
from ...subjects.ops import op_of
from ...subjects.subject import Arrays
from ...trial import Trial


def check_bridges(trial: Trial, points: Sequence[Point]) -> None:
    for point in points:
        _check(trial, point)


def _check(trial: Trial, point: Point) -> None:
    op = op_of(trial.subject)
    if not hooks.can_infer(op):
        message = "the bridges need a signature or infer_outputs, and the op has neither."
        return trial.add(Finding("raised", message), point.case)
    specs = hooks.as_tuple(hooks.infer(op, [Spec.of(x) for x in point.inputs]))
    if not all(dims.is_static(spec.shape) for spec in specs):
        return trial.note(
            "the size of an output depends on the data, so the bridges were not checked"
        )
    for title, module, run in (("JAX", "jax", _in_jax), ("PyTorch", "torch", _in_torch)):
        if importlib.util.find_spec(module) is None:
            trial.note(f"{title} is not installed, so its bridge was not checked")
            continue
        _compare(trial, point, f"the {title} bridge", functools.partial(run, op, point, False))
        _compare(
            trial, point, f"native {title}", functools.partial(_natively, trial, run, op, point)
        )


def _natively(trial: Trial, run: Any, op: UserFunction, point: Point) -> Any:
    try:
        return run(op, point, True)
    except TracingError as error:
        return trial.note(f"a native form was not checked, since {error}")


def _compare(trial: Trial, point: Point, what: str, run: Callable[[], Any]) -> None:
    try:
        with calling(what):
            if (results := run()) is None:
                return
        got = [*results[0], *replaced([None] * len(point.inputs), point.wanted, results[1])]
        expected = point.results()
    except Failure as failure:
        return trial.add(failure.finding(), point.case)
    trial.checked[what] = None
    if found := point.difference("NumPy", got, expected, trial.tolerance(point), point.rounding):
        through = what.removeprefix("the ").removesuffix(" bridge")
        message = f"through {through}, {found[0]} differs from NumPy's."
        trial.add(Finding("mismatch", message, comparison=found[1]), point.case)


def _in_jax(op: UserFunction, point: Point, native: bool) -> tuple[Arrays, Arrays]:
    import jax

    function = bridges.to_jax(op, native=native)
    seeds = {j: g for j, g in enumerate(point.cotangents) if g is not None}

    def loss(wanted: Arrays, inputs: Arrays) -> tuple[Any, Any]:
        ys = hooks.as_tuple(function(*replaced(inputs, point.wanted, wanted)))
        return sum(((ys[j] * np.conjugate(g)).real.sum() for j, g in seeds.items()), 0.0), ys

    with jax.enable_x64(True):
        wanted = [point.inputs[i] for i in point.wanted] if seeds else []
        gradients, outputs = jax.jit(jax.grad(loss, has_aux=True))(wanted, point.inputs)
        return [np.asarray(y) for y in outputs], [np.conjugate(np.asarray(g)) for g in gradients]


def _in_torch(op: UserFunction, point: Point, native: bool) -> tuple[Arrays, Arrays]:
    import torch

    device = "cuda" if native and torch.cuda.is_available() else "cpu"
    inputs = [
        torch.tensor(x, device=device, requires_grad=point.needs[i])
        for i, x in enumerate(point.inputs)
    ]
    with torch.enable_grad():
        outputs = hooks.as_tuple(bridges.to_torch(op, native=native)(*inputs))
    live = [j for j, g in enumerate(point.cotangents) if g is not None and outputs[j].requires_grad]
    wanted = [inputs[i] for i in point.wanted]
    gradients: Sequence[Any] = [torch.zeros_like(x) for x in wanted]
    if live:
        ys, seeds = (
            [outputs[j] for j in live],
            [torch.tensor(point.cotangents[j], device=device) for j in live],
        )
        gradients = torch.autograd.grad(ys, wanted, seeds, materialize_grads=True)
    return [y.numpy(force=True) for y in outputs], [g.numpy(force=True) for g in gradients]
