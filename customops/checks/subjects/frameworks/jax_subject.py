"""A function of JAX arrays as a subject."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....core.arrays import Array
from ....core.errors import InputError
from ...measures import is_floating, largest, replaced, widened
from ...tolerances import precision_of
from ..devices import Device
from ..failures import Failure, calling
from ..subject import Arrays, Call, Cotangents, Needs, Words
from .base import NativeSubject, argument_names
from .jax_staging import Stage

Differentiated = tuple[Arrays, Callable[[Arrays], list[Array]]]
"""Outputs, and their pullback."""

_MOST_STAGED = 100_000
"""For more elements, the arithmetic costs more than eager dispatch does."""


class JaxSubject(NativeSubject):
    """The function is judged as it runs eagerly, under a bare `jax.grad`."""

    package = "jax"
    is_random = True  # it may close over a key
    words = Words(
        needs="the set of perturbed arguments",
        state="its residuals",
        to_keep="Return what the backward rule needs among the forward rule's residuals.",
        to_repeat="Draw from a key that is an argument.",
        to_stop_at_first_order="A stop_gradient in either rule also stops second derivatives.",
        higher_order="under a second derivative",
    )

    def __init__(self, f: Any, args: Sequence[Any], seed: int, device: Any = None) -> None:
        """`f` may be a pytree itself, as modules of Equinox are. Its arrays are judged too."""
        super().__init__(f, seed)
        nested = jax.tree.flatten_with_path((tuple(args), f))
        self._leaves, self._structure = [leaf for _, leaf in nested[0]], nested[1]
        self._places = [k for k, leaf in enumerate(self._leaves) if _is_plain(leaf)]
        paths = [nested[0][k][0] for k in self._places]
        names = argument_names(f, len(args))
        self.names = [
            jax.tree_util.keystr(path[1:]).lstrip(".")
            if path[0].idx
            else names[path[1].idx] + jax.tree_util.keystr(path[2:])
            for path in paths
        ]
        self.arguments = sum(not path[0].idx for path in paths)
        given = [self._leaves[k] for k in self._places]
        # A NumPy array beside JAX arrays is what JAX would make of it.
        arrays = (
            given
            if device is not None
            else [jnp.asarray(x) if isinstance(x, np.ndarray) else x for x in given]
        )
        self.inputs = tuple(np.array(x, order="C") for x in arrays)
        self.judged = (True,) * len(given)
        place = _first_device(device) if isinstance(device, str) else device
        self._shardings = [x.sharding if getattr(x, "committed", False) else place for x in given]
        self._platform = next(
            (next(iter(x.devices())) for x in given if isinstance(x, jax.Array)), place
        )
        self._modes: dict[str, Callable[[Arrays], list[Array]]]
        self._modes = {"compile": jax.jit(self._apply), "vmap": _batched(self._apply)}
        self._has_run = False
        self._stage, self._may_stage = Stage(), True

    def device(self, index: int) -> Device:
        """On a CPU, NumPy saves compiling each reduction."""
        return Device() if self._platform.platform == "cpu" else _JaxDevice(self._platform)

    def value(self, inputs: Arrays) -> tuple[Array, ...]:
        with self._calling("the function", inputs):
            apply = self._modes.get(self.mode, self._apply)
            outputs = self._stage("value", apply, self._arrays(inputs))
            return tuple(_like(inputs, y) for y in outputs)

    def run(self, inputs: Arrays, needs: Needs) -> Call:
        if self._may_stage and any(needs):
            self._try_staging(inputs, needs)
        wanted = tuple(i for i, needed in enumerate(needs) if needed)
        with self._calling("the forward pass", inputs):
            arrays = self._arrays(inputs)
            outputs, pullback = self._staged(wanted, lambda xs: self._vjp(xs, wanted), arrays)
            results = tuple(_like(inputs, y) for y in outputs)

        def pull(cotangents: Cotangents) -> list[Array | None]:
            with self._calling("the backward rule", inputs, backward=True):
                pairs = zip(pullback(_seeds(cotangents, outputs)), wanted, strict=True)
                gradients = [_like(inputs, g).astype(arrays[i].dtype) for g, i in pairs]
            return replaced([None] * len(inputs), wanted, gradients)

        def push(tangents: Cotangents, asked: Needs) -> list[Array | None]:
            moving = tuple(i for i, t in enumerate(tangents) if t is not None)

            def pushed(arrays: Arrays, ts: Arrays) -> list[Array | None]:
                def apply(*xs: Array) -> list[Array]:
                    return self._apply(replaced(arrays, moving, xs))

                found = jax.jvp(apply, [arrays[i] for i in moving], list(ts))[1]
                return [t if is_floating(t) else None for t in found]

            with self._calling("forward mode", inputs):
                given = [jax.device_put(tangents[i]) for i in moving]
                found = self._stage(("push", moving), pushed, arrays, given)
                return [np.asarray(t) if a else None for t, a in zip(found, asked, strict=True)]

        return Call(results, pull, push)

    def run_gradients(self, inputs: Arrays, needs: Needs, cotangents: Cotangents) -> Call:
        wanted = tuple(i for i, needed in enumerate(needs) if needed)
        live = tuple(j for j, g in enumerate(cotangents) if g is not None)
        hook = "the backward rule, when it is differentiated,"

        def twice(given: Sequence[Arrays]) -> Differentiated:
            arrays, seeds = given

            def gradients(xs: Arrays, gs: Arrays) -> list[Array]:
                ys, pullback = self._vjp(replaced(arrays, wanted, xs), wanted)
                return pullback(_seeds(replaced([None] * len(ys), live, gs), ys))

            outputs, pullback = jax.vjp(gradients, [arrays[i] for i in wanted], seeds)

            def pull(us: Arrays) -> list[Array]:
                xs, gs = pullback(list(map(_conjugate, us)))
                return list(map(_conjugate, (*xs, *gs)))

            return outputs, pull

        with self._calling(hook, inputs):
            given = self._arrays(inputs), [jax.device_put(cotangents[j]) for j in live]
            outputs, pullback = self._staged((wanted, live), twice, given)

        def pull(seeds: Cotangents) -> list[Array | None]:
            with self._calling(hook, inputs, backward=True):
                return list(map(np.asarray, pullback(_seeds(seeds, outputs))))

        return Call(tuple(map(np.asarray, outputs)), pull)

    def __copy__(self) -> JaxSubject:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _stage=Stage(), _may_stage=True)
        return other

    def under(self, mode: str) -> NativeSubject | None:
        other = copy.copy(self)
        other.mode, other._may_stage = mode, False  # noqa: SLF001
        return None if mode == "autocast" else other

    def _try_staging(self, inputs: Arrays, needs: Needs) -> None:
        """Compiled passes stand in for eager ones if they give the same, whatever came between."""
        self._may_stage = False
        if self.is_used or sum(x.size for x in inputs) > _MOST_STAGED:
            return
        rng = np.random.default_rng(0)
        with contextlib.suppress(Failure):
            call = self.run(inputs, needs)
            cotangents = [rng.normal(size=y.shape).astype(y.dtype) for y in call.outputs]
            self.run([(0.7 * x).astype(x.dtype) if is_floating(x) else x for x in inputs], needs)
            eager = [*call.outputs, *call.pull(cotangents)]
            self._stage.is_on = True
            try:
                call = self.run(inputs, needs)
                staged = [*call.outputs, *call.pull(cotangents)]
            finally:
                self._stage.is_on = False
            self._stage.is_on = not self._stage.has_declined and _are_close(staged, eager)
        self._may_stage = not self._has_run  # it may have refused this dtype or shape alone

    def _staged(
        self, key: Hashable, differentiate: Callable[[Any], Differentiated], given: Any
    ) -> Differentiated:
        """A compiled pullback repeats the forward pass, which keeps it a function of arrays."""
        if not self._stage.is_on:
            return differentiate(given)

        def pull(given: Any, seeds: Arrays) -> list[Array]:
            self.reseed()
            pullback = differentiate(given)[1]
            self.reseed(backward=True)
            return pullback(seeds)

        outputs = self._stage(("outputs", key), lambda given: differentiate(given)[0], given)
        return outputs, functools.partial(self._stage, ("pull", key), pull, given)

    def with_leaves(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        return self._unflattened(leaves)[0]

    def code_for(self, index: int, values: str, dtype: str) -> str:
        return f"jax.numpy.array({values}, {dtype!r})"

    def _unflattened(self, arrays: Arrays) -> tuple[tuple[Any, ...], Any]:
        return jax.tree.unflatten(self._structure, replaced(self._leaves, self._places, arrays))

    def _apply(self, arrays: Arrays) -> list[Array]:
        args, f = self._unflattened(arrays)
        result = (self.f if self.is_witness else f)(*args)
        return [jnp.asarray(y) for y in jax.tree.leaves(result) if _is_plain(y)]

    def _arrays(self, inputs: Arrays) -> list[Array]:
        """Copies, since on a CPU an array may share the host's memory, and `f` may donate it."""
        pairs = zip(inputs, self._shardings, strict=True)
        return [jax.device_put(x.copy(), sharding) for x, sharding in pairs]

    def _vjp(self, arrays: Arrays, wanted: Sequence[int]) -> Differentiated:
        """The outputs, and their pullback in this package's convention for complex numbers."""

        def floating(*xs: Array) -> tuple[list[Array], list[Array]]:
            ys = self._modes.get(self.mode, self._apply)(replaced(arrays, wanted, xs))
            traced = [isinstance(y, jax.core.Tracer) for y in ys if is_floating(y)]
            if not self._has_run and any(traced):
                self.frozen_outputs = [
                    j
                    for j, y in enumerate(ys)
                    if is_floating(y) and not isinstance(y, jax.core.Tracer)
                ]
            return [y for y in ys if is_floating(y)], ys

        _, pullback, outputs = jax.vjp(floating, *(arrays[i] for i in wanted), has_aux=True)
        self._has_run = True

        def pull(seeds: Arrays) -> list[Array]:
            return list(map(_conjugate, pullback(list(map(_conjugate, seeds)))))

        return outputs, pull

    @contextlib.contextmanager
    def _calling(self, hook: str, inputs: Arrays, backward: bool = False) -> Iterator[None]:
        is_wide = any(x.dtype in (np.float64, np.complex128) for x in inputs)
        with calling(hook), jax.enable_x64(True) if is_wide else contextlib.nullcontext():
            self.reseed(backward)
            yield


class _JaxDevice(Device):
    xp, has_tf32, has_double = jnp, True, False

    def __init__(self, device: Any) -> None:
        self._device = device

    def put(self, x: Array) -> Array:
        return jax.device_put(x, self._device)

    def cast(self, x: Array, dtype: np.dtype[Any]) -> Array:
        return x.astype(dtype)

    def uniform(self, rng: np.random.Generator, size: int) -> Array:
        return self.put(jax.random.uniform(jax.random.key(rng.integers(2**31)), (size,), "float32"))


def _first_device(platform: str) -> Any:
    try:
        return jax.devices(platform or None)[0]
    except RuntimeError as error:
        raise InputError(f"from_jax: the device {platform!r} cannot be used: {error}") from None


def _is_plain(x: Any) -> bool:
    """Whether it is an array of numbers. Keys and 8-bit floats pass through."""
    if not isinstance(x, jax.Array | np.ndarray) or not isinstance(x.dtype, np.dtype):
        return False
    return x.dtype.kind in "biu" or is_floating(x)


def _batched(apply: Callable[[Arrays], list[Array]]) -> Callable[[Arrays], list[Array]]:
    """The last row of a batch whose other rows hold other values."""

    def rows(x: Array) -> Array:
        others = [jax.lax.stop_gradient(x) * k if is_floating(x) else x for k in (0.9, 0.8)]
        return jnp.stack([*others, x])

    return lambda arrays: [y[-1] for y in jax.vmap(apply)(list(map(rows, arrays)))]


def _like(inputs: Arrays, result: Array) -> Array:
    """A result stays on the device if any input came from there."""
    return result if any(isinstance(x, jax.Array) for x in inputs) else np.asarray(result)


def _conjugate(x: Array) -> Array:
    return x.conj() if x.dtype.kind == "c" else x


def _seeds(cotangents: Cotangents, outputs: Arrays) -> list[Array]:
    """A cotangent for each floating output, in its dtype."""
    return [
        jax.device_put(np.zeros(y.shape, y.dtype) if g is None else g.astype(y.dtype))
        for g, y in zip(cotangents, outputs, strict=True)
        if is_floating(y)
    ]


def _are_close(got: Cotangents, expected: Cotangents) -> bool:
    pairs = [(a, b) for a, b in zip(got, expected, strict=True) if a is not None and b is not None]
    rtol = min(100 * precision_of(b for _, b in pairs).unit, 0.02)
    return all(
        a.shape == b.shape
        and np.allclose(widened(a), widened(b), 0, rtol * largest(b), equal_nan=True)
        for a, b in pairs
    )
