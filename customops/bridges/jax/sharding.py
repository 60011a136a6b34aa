"""Where JAX values live. JAX renames these parts from time to time, so they are read only here."""

# mypy: allow-untyped-calls

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ...core.arrays import Array
from ...core.spec import Spec


def varying_axes(aval: Any) -> frozenset[Any]:
    """The mesh axes of a `shard_map` along which a value differs between devices."""
    if hasattr(aval, "manual_axis_type"):
        return aval.manual_axis_type.varying
    return getattr(aval, "vma", frozenset())


def varying_alike(values: Sequence[Array]) -> Sequence[Array]:
    """The values, each marked as varying wherever one of them does.

    The mark's transpose is a sum over devices, which is how a shared input gets its gradient.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return values
    own = [varying_axes(jax.typeof(x)) for x in values]
    union = frozenset().union(*own)
    return [
        x if axes == union else _mark(x, tuple(union - axes))
        for x, axes in zip(values, own, strict=True)
    ]


def _mark(value: Array, axes: tuple[Any, ...]) -> Array:
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(value, axes, to="varying")
    return jax.lax.pvary(value, axes)  # type: ignore[attr-defined]


def abstract_value(spec: Spec, inputs: Sequence[Any]) -> Any:
    """JAX's type for an output: whole on each device of the inputs' mesh, varying as they do."""
    like = next((aval for aval in inputs if not aval.sharding.mesh.empty), None)
    if like is None:
        return jax.core.ShapedArray(spec.shape, spec.dtype)
    whole = like.sharding.update(spec=jax.sharding.PartitionSpec())
    return like.update(shape=spec.shape, dtype=spec.dtype, weak_type=False, sharding=whole)


def following(
    function: Callable[..., Sequence[Array]], values: Sequence[Array], outputs: Sequence[Spec]
) -> Sequence[Array]:
    """A call on a mesh with explicit axes, where every value has to say how it is sharded.

    An output is sharded as an input is, along the leading axes that they have in common.
    """
    if not jax.sharding.get_abstract_mesh().explicit_axes:
        return function(*values)
    given = [(x.shape, jax.typeof(x).sharding.spec) for x in values]

    def spec_of(output: Spec) -> Any:
        for shape, spec in given:
            shared = itertools.takewhile(
                lambda p: p[0] == p[1], zip(shape, output.shape, strict=False)
            )
            if any(axes := tuple(spec)[: len(list(shared))]):
                return jax.sharding.PartitionSpec(*axes)
        return jax.sharding.PartitionSpec()

    automatic = jax.sharding.auto_axes(
        lambda *xs: list(function(*xs)), out_sharding=list(map(spec_of, outputs))
    )
    return automatic(*values)


def home(values: Sequence[Array]) -> Any:
    """Where the results of a call that ran on the host go: back to the inputs' device or mesh."""
    for value in values:
        if isinstance(value, jax.Array) and value.committed:
            if isinstance(value.sharding, jax.sharding.NamedSharding):
                return value.sharding.update(spec=jax.sharding.PartitionSpec())
            return value.sharding if len(value.devices()) == 1 else None
    return None
