"""The one JAX primitive through which every op is called, and its rule for each transform."""

# mypy: allow-untyped-calls

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from ...core.arrays import Array, read_only
from ...core.calling.rules import select, spread
from ...core.errors import NotDifferentiableError, TracingError, op_error
from ...core.op.function import UserFunction
from ...core.spec import Spec
from ...grad.rule_ops import Pushforward
from .. import calls, editions, hosts, states
from ..composites import Narrowed
from ..derivative import Derivative, derivative
from ..holding import Holding
from . import sharding
from .callback import call_host
from .functions import canonical
from .native import run_natively


class Mode(enum.Enum):
    """How an op's hooks run."""

    HOST = "in NumPy, through a callback"
    NATIVE = "as JAX operations"
    EITHER = "as JAX operations where they can be traced, else through a callback"


_primitive = Primitive("customops")
_primitive.multiple_results = True


def apply(op: UserFunction, values: Sequence[Array], mode: Mode) -> Sequence[Array]:
    """Apply an op to JAX values that have the dtypes it takes."""
    specs = calls.output_specs(op, [Spec.of(x) for x in values])
    calls.require_known_sizes(op, specs, "JAX")
    dtypes = tuple([canonical(spec.dtype) for spec in specs])
    if dtypes != tuple([spec.dtype for spec in specs]):
        op = Narrowed(op, dtypes)
    return bind(op, values, mode)


def bind(op: UserFunction, values: Sequence[Array], mode: Mode) -> Sequence[Array]:
    """Apply an op to JAX values of the dtypes that it takes. JAX must have its outputs' dtypes."""
    return _primitive.bind(*sharding.varying_alike(values), op=op, mode=mode)


def _specs(op: UserFunction, values: Sequence[Any]) -> tuple[Spec, ...]:
    return calls.output_specs(op, [Spec.of(x) for x in values])


def _abstract(*avals: Any, op: UserFunction, mode: Mode) -> list[Any]:
    return [sharding.abstract_value(spec, avals) for spec in _specs(op, avals)]


# Running.


def _eager(*values: Array, op: UserFunction, mode: Mode) -> Sequence[Array]:
    if mode is not Mode.HOST:
        with jax.disable_jit(False):
            return editions.up_to_date(
                op, lambda edition: _compiled(*values, op=op, mode=mode, edition=edition)
            )
    arrays = [read_only(np.asarray(x, jax.typeof(x).dtype)) for x in values]
    outputs = calls.run(op, arrays, _specs(op, arrays))
    results = jax.device_put(list(outputs), sharding.home(values))
    if calls.gives_tickets(op):
        states.release_with(results[-1], outputs[-1])
    return results


@functools.partial(jax.jit, static_argnames=("op", "mode", "edition"))
def _compiled(*values: Array, op: UserFunction, mode: Mode, edition: int) -> Sequence[Array]:
    return bind(op, values, mode)


def _staged(*values: Array, op: UserFunction, mode: Mode, on_cpu: bool) -> Sequence[Array]:
    if isinstance(op, Derivative):
        op.rule.check_exists()
    specs = _specs(op, values)
    if mode is not Mode.HOST:
        try:
            return run_natively(op, values)
        except TracingError:
            if mode is Mode.NATIVE:
                raise
    host, reads = hosts.specialized(op, [Spec.of(x) for x in values], specs)
    return call_host(host, select(values, reads), specs, on_cpu)


def _lower(ctx: Any, *values: Any, **params: Any) -> Any:
    on_cpu = tuple(ctx.module_context.platforms) == ("cpu",)
    staged = functools.partial(_staged, on_cpu=on_cpu, **params)
    return mlir.lower_fun(staged, multiple_results=True)(ctx, *values)


# Transforms.


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, op: UserFunction, mode: Mode
) -> tuple[Sequence[Array], list[Any]]:
    avals = list(map(jax.typeof, primals))  # a primal may be a Python number
    needs_grad = tuple(
        type(t) is not ad.Zero and is_floating
        for t, is_floating in zip(tangents, calls.floating(avals), strict=True)
    )
    given = select(tangents, needs_grad)
    has_grad = calls.floating(_specs(op, avals))
    if not (given and any(has_grad)):
        outputs, pushed = bind(op, primals, mode), [None] * len(has_grad)
    elif isinstance(op, Derivative) and not any(needs_grad[: op.point_size]):
        outputs = bind(op, primals, mode)
        linear = op.restricted(needs_grad[op.point_size :])
        pushed = list(bind(linear, [*primals[: op.point_size], *given], mode))
    else:
        if mode is Mode.HOST and calls.needs_holding(op):
            *outputs, ticket = bind(calls.holding(op, needs_grad), primals, mode)
        else:
            outputs, ticket = bind(op, primals, mode), states.MISSING
        rule = derivative(Pushforward, op, needs_grad, has_grad)
        pushed = spread(bind(rule, [*primals, *outputs, ticket, *given], mode), has_grad)
    return outputs, [
        ad.Zero(jax.typeof(y).to_tangent_aval()) if t is None else t
        for y, t in zip(outputs, pushed, strict=True)
    ]


def _transpose(cotangents: Sequence[Any], *values: Any, op: UserFunction, mode: Mode) -> list[Any]:
    """JAX transposes without conjugating, so its cotangents are the conjugates of ours."""
    linear = [ad.is_undefined_primal(x) for x in values]
    if not isinstance(op, Derivative) or any(linear[: op.point_size]):
        message = "JAX tried to transpose the op as a linear map, which it is not known to be."
        raise op_error(NotDifferentiableError, calls.subject(op), "", f"{message} Use jax.vjp.")
    used = [type(g) is not ad.Zero for g in cotangents]
    if not any(used):
        return [None] * len(values)
    other = op.restricted(linear[op.point_size :], used).transposed()
    results = bind(other, [*values[: op.point_size], *_conj(select(cotangents, used))], mode)
    return spread(_conj(results), linear)


def _conj(values: Sequence[Array]) -> list[Array]:
    return [jnp.conj(x) if jnp.iscomplexobj(x) else x for x in values]


def _batch(
    values: Sequence[Array], axes: Sequence[int | None], *, op: UserFunction, mode: Mode
) -> tuple[Sequence[Array], list[int | None]]:
    in_axes = tuple(None if axis is None else 0 for axis in axes)
    pairs = zip(map(jnp.asarray, values), axes, strict=True)
    values = [jnp.moveaxis(x, axis, 0) if axis else x for x, axis in pairs]
    examples = [Spec(x.shape[a == 0 :], x.dtype) for x, a in zip(values, in_axes, strict=True)]
    size = values[in_axes.index(0)].shape[0]
    whole, values = calls.batched(
        op, in_axes, values, examples, lambda x: jnp.broadcast_to(x, (size, *x.shape))
    )
    outputs = bind(whole, values, mode)
    out_axes: list[int | None] = [0] * len(outputs)
    if isinstance(op, Holding) and not calls.gives_tickets(whole):
        _, missing = sharding.varying_alike([outputs[0], jnp.asarray(states.MISSING)])
        return [*outputs, missing], [*out_axes, None]
    return outputs, out_axes


def _prune(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    """Leave out a state that nothing reads, and derivatives that nothing needs or may exist."""
    equation = rest[-1]  # newer releases of JAX pass the live inputs before it
    op = equation.params["op"]
    if not any(used):
        return [False] * len(equation.invars), None
    outputs = equation.outvars
    if isinstance(op, Holding) and not used[-1]:
        op, outputs = op.op, outputs[:-1]
    elif isinstance(op, Derivative) and not all(used):
        op, outputs = op.restricted([True] * sum(op.rule.takes), used), select(outputs, used)
    pruned = equation.replace(outvars=outputs, params={**equation.params, "op": op})
    return [True] * len(equation.invars), pruned


_primitive.def_abstract_eval(_abstract)
_primitive.def_impl(_eager)
mlir.register_lowering(_primitive, _lower, cacheable=False)  # a callback has an identity
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
partial_eval.dce_rules[_primitive] = _prune
