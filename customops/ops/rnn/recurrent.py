"""The LSTM and the GRU as ops. `equations` defines them, and `_sweeps` computes them.

Every input may start with the same leading axes of independent networks. That is how `vmap`
gives each example its own parameters.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape, checked_int
from ..common.batching import InAxes, merged, unmerged, with_batch_axis
from ..common.layout import full
from ..common.values import real_dtype, widened
from ..common.verifying import REAL, Examples, Rng
from . import _sweeps, equations
from .layouts import Network

__all__ = ["gru", "lstm"]

_network = functools.lru_cache(maxsize=256)(Network)


class Recurrent(co.UserFunction):
    """A stack of recurrent layers: `(x, params, *states) -> (y, *states)`.

    Backward: backpropagation through time, from the gates that forward left in `ctx.state`
    Higher:   `RecurrentGradient`, which is the same computation as an op
    """

    hidden_size: int = 2
    num_layers: int = 1
    bidirectional: bool = False
    layout: str = "mxnet"

    cell: ClassVar[str]
    state_names: ClassVar[tuple[str, ...]]
    keeps = ("inputs",)
    checks = REAL

    def __post_init__(self) -> None:
        self.hidden_size = checked_int(self.hidden_size, "hidden_size", 1)
        self.num_layers = checked_int(self.num_layers, "num_layers", 1)
        self.bidirectional = bool(self.bidirectional)
        Network(self.layout, self.cell, self.hidden_size, self.hidden_size)

    def network(self, input_size: co.dims.Size) -> Network:
        """The sizes, and where each weight lies, for inputs of this width."""
        sizes = self.hidden_size, self.num_layers, self.bidirectional
        after = getattr(self, "linear_before_reset", True)
        return _network(self.layout, self.cell, input_size, *sizes, after)

    def infer_outputs(self, x: co.Spec, params: co.Spec, *states: co.Spec) -> tuple[co.Spec, ...]:
        leading = params.shape[:-1]
        if x.ndim != len(leading) + 3 or not co.dims.compatible(x.shape[:-3], leading):
            raise co.ShapeError(
                f"x has shape {x.shape} and params has shape {params.shape}, expected (steps, "
                "batch, inputs) and a flat vector."
            )
        network = self.network(x.shape[-1])
        network.check_params(params.shape[-1:])
        shape = (*leading, self.num_layers * network.directions, x.shape[-2], self.hidden_size)
        for name, state in zip(self.state_names, states, strict=True):
            meaning = "layers * directions, the batch of x (steps, batch, inputs), hidden_size"
            check_shape(name, state.shape, shape, meaning)
        dtype = real_dtype(x, params, *states)
        y = co.Spec((*x.shape[:-1], network.directions * self.hidden_size), dtype)
        return y, *[co.Spec(shape, dtype)] * len(states)

    def run(self, inputs: Sequence[Array], sweeps: list[Any] | None) -> tuple[Array, ...]:
        """The outputs. `sweeps` receives what `run_back` needs."""
        specs = self.infer_outputs(*inputs)
        stacked = _stacked(widened(specs[0].dtype, *inputs), inputs[1].ndim - 1)
        outputs = _sweeps.forward(self.network(inputs[0].shape[-1]), stacked, sweeps)
        return tuple(map(_fitted, outputs, specs))

    def run_back(
        self,
        inputs: Sequence[Array],
        sweeps: list[Any],
        cotangents: Sequence[Array],
        needs_grad: Sequence[bool],
    ) -> tuple[Array, ...]:
        stacked = _stacked(widened(real_dtype(*inputs), *cotangents), inputs[1].ndim - 1)
        gradients = _sweeps.backward(self.network(inputs[0].shape[-1]), sweeps, stacked, needs_grad)
        triples = zip(gradients, inputs, needs_grad, strict=True)
        return tuple(_fitted(g, x) if needed else None for g, x, needed in triples)

    def _forward(self, ctx: co.Context, *inputs: Array) -> tuple[Array, ...]:
        ctx.state = [] if any(ctx.needs_grad) else None
        return self.run(inputs, ctx.state)

    def backward(self, ctx: co.Context, *cotangents: Array) -> tuple[Array, ...]:
        if not ctx.higher_order:
            return self.run_back(ctx.inputs, ctx.state, cotangents, ctx.needs_grad)
        gradients = iter(RecurrentGradient(self, ctx.needs_grad)(*ctx.inputs, *cotangents))
        return tuple(next(gradients) if needed else None for needed in ctx.needs_grad)

    def batch(self, in_axes: InAxes, x: Array, params: Array, *states: Array) -> Any:
        inputs = with_batch_axis(in_axes, x, params, *states)
        self.infer_outputs(*(co.Spec(v.shape[1:], v.dtype) for v in inputs))
        if in_axes[1] is not None:
            return self(*inputs), 0
        axis, size, batch = params.ndim, inputs[0].shape[0], inputs[0].shape[-2]
        x, *own = (merged(v, axis) for v in (inputs[0], *inputs[2:]))
        return tuple(unmerged(y, size, batch, axis)[0] for y in self(x, params, *own)), axis

    def evaluate(self, form: Any, *inputs: Array) -> tuple[Array, ...]:
        """The outputs by `equations.unrolled` or `equations.scanned`."""
        dtype = self.infer_outputs(*inputs)[0].dtype
        wide = [x.astype(np.promote_types(dtype, np.float32)) for x in inputs]
        return tuple(y.astype(dtype) for y in form(self.network(inputs[0].shape[-1]), *wide))

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        return self.evaluate(equations.scanned, *inputs)

    def examples(self, rng: Rng) -> Examples:
        network = self.network(self.hidden_size)
        shape = (self.num_layers * network.directions, 2, self.hidden_size)
        x, params = rng.normal(size=(2, *shape[1:])), rng.normal(0, 0.5, network.length)
        yield x, params, *rng.normal(size=(len(self.state_names), *shape))


@co.register("rnn.lstm")
class Lstm(Recurrent):
    """`(x, params, h0, c0) -> (y, hn, cn)`."""

    cell = "lstm"
    state_names = ("h0", "c0")

    def forward(self, ctx: co.Context, x: Array, params: Array, h0: Array, c0: Array) -> Any:
        return self._forward(ctx, x, params, h0, c0)

    @classmethod
    def variants(cls) -> Iterator[Lstm]:
        yield cls(bidirectional=True, layout="onnx")


@co.register("rnn.gru")
class Gru(Recurrent):
    """`(x, params, h0) -> (y, hn)`."""

    linear_before_reset: bool = True
    """Whether the reset gate multiplies `R h + b`, as in MXNet and PyTorch, or `h` itself."""

    cell = "gru"
    state_names = ("h0",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.linear_before_reset = bool(self.linear_before_reset)

    def forward(self, ctx: co.Context, x: Array, params: Array, h0: Array) -> Any:
        return self._forward(ctx, x, params, h0)

    @classmethod
    def variants(cls) -> Iterator[Gru]:
        yield from (cls(num_layers=2), cls(layout="onednn", linear_before_reset=False))


@co.register("rnn.gradient")
class RecurrentGradient(co.UserFunction):
    """The gradients in `needs_grad` of an LSTM or GRU, from its inputs and then its cotangents.

    It is one call however long the sequence, so a traced gradient stays small, takes a named
    number of steps, and is fused under `vmap`. Its own derivative follows the plain equations.
    """

    op: Recurrent
    needs_grad: tuple[bool, ...]

    keeps = ("inputs",)
    checks = REAL

    def _split(self, values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        return values[: len(self.needs_grad)], values[len(self.needs_grad) :]

    def _needed(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(v for v, needed in zip(values, self.needs_grad, strict=True) if needed)

    def infer_outputs(self, *specs: co.Spec) -> tuple[co.Spec, ...]:
        inputs, cotangents = self._split(specs)
        for g, y in zip(cotangents, self.op.infer_outputs(*inputs), strict=True):
            check_shape("a cotangent", g.shape, y.shape, "the shape of its output")
        return self._needed(inputs)

    def forward(self, ctx: co.Context, *values: Array) -> tuple[Array, ...]:
        self.infer_outputs(*values)
        inputs, cotangents = self._split(values)
        sweeps: list[Any] = []
        self.op.run(inputs, sweeps)
        return self._needed(self.op.run_back(inputs, sweeps, cotangents, self.needs_grad))

    def backward(self, ctx: co.Context, *directions: Array) -> tuple[Array, ...]:
        gradients = functools.partial(self.pull, co.vjp, equations.unrolled)
        function, wanted = _of_some(gradients, ctx.inputs, ctx.needs_grad)
        results = iter(co.vjp(function, *wanted)[1](directions))
        return tuple(next(results) if needed else None for needed in ctx.needs_grad)

    def batch(self, in_axes: InAxes, *values: Array) -> tuple[tuple[Array, ...], int]:
        return self(*with_batch_axis(in_axes, *values)), 0

    def reference(self, *values: Array) -> tuple[Array, ...]:
        import jax

        return self.pull(jax.vjp, equations.scanned, *values)

    def pull(self, vjp: Any, form: Any, *values: Array) -> tuple[Array, ...]:
        inputs, cotangents = self._split(values)
        network = functools.partial(self.op.evaluate, form)
        function, wanted = _of_some(network, inputs, self.needs_grad)
        return tuple(vjp(function, *wanted)[1](tuple(cotangents)))

    def examples(self, rng: Rng) -> Examples:
        for inputs in self.op.examples(rng):
            yield *inputs, *(rng.normal(size=y.shape) for y in self.op.infer_outputs(*inputs))

    @classmethod
    def variants(cls) -> Iterator[RecurrentGradient]:
        yield cls(Gru(1), (False, True, True))


def lstm(
    x: Array,
    params: Array,
    h0: Array = None,
    c0: Array = None,
    *,
    hidden_size: int,
    num_layers: int = 1,
    bidirectional: bool = False,
    layout: str = "mxnet",
) -> tuple[Array, Array, Array]:
    """Run an LSTM over x `(steps, batch, inputs)`, giving `(y, hn, cn)`.

    `params` is one flat vector in `layout`: "mxnet", "torch", "onednn" or "onnx". The states are
    `(num_layers * directions, batch, hidden_size)` and default to zeros. `y` is
    `(steps, batch, directions * hidden_size)`.
    """
    return _call(Lstm(hidden_size, num_layers, bidirectional, layout), x, params, h0, c0)


def gru(
    x: Array,
    params: Array,
    h0: Array = None,
    *,
    hidden_size: int,
    num_layers: int = 1,
    bidirectional: bool = False,
    layout: str = "mxnet",
    linear_before_reset: bool = True,
) -> tuple[Array, Array]:
    """Run a GRU over x `(steps, batch, inputs)`, giving `(y, hn)`. The shapes are as for `lstm`.

    With `linear_before_reset=False` the reset gate multiplies the state before the recurrent
    product, which is the default of ONNX and oneDNN.
    """
    op = Gru(hidden_size, num_layers, bidirectional, layout, linear_before_reset)
    return _call(op, x, params, h0)


def _call(op: Recurrent, x: Array, params: Array, *states: Array) -> Any:
    x, params = co.as_value(x, f"{op.cell}: x"), co.as_value(params, f"{op.cell}: params")
    if x.ndim != 3:
        raise co.ShapeError(
            f"{op.cell}: x has shape {x.shape}, expected (steps, batch, inputs). For a single "
            "sequence, pass x[:, None]."
        )
    if params.ndim != 1:
        op.network(x.shape[2]).check_params(params.shape)
    shape = (op.num_layers * (1 + op.bidirectional), x.shape[1], op.hidden_size)
    return op(x, params, *[full(shape, 0, params.dtype) if s is None else s for s in states])


def _stacked(arrays: Sequence[Array], leading: int) -> list[Array]:
    """The arrays with their leading axes, of which there may be none, made one."""
    return [x.reshape(math.prod(x.shape[:leading]), *x.shape[leading:]) for x in arrays]


def _fitted(value: Array, like: Any) -> Array:
    return value.reshape(like.shape).astype(like.dtype, copy=False)


def _of_some(function: Any, values: Sequence[Array], free: Sequence[bool]) -> tuple[Any, list[Any]]:
    """`function` of only the values marked `free`, and those values."""
    pairs = list(zip(values, free, strict=True))

    def partial(*arguments: Array) -> Any:
        given = iter(arguments)
        return function(*[next(given) if is_free else value for value, is_free in pairs])

    return partial, [value for value, is_free in pairs if is_free]


@co.lowering("formula", Lstm, Gru)
def _unrolled(op: Recurrent, *inputs: Array) -> tuple[Array, ...]:
    return op.evaluate(equations.unrolled, *inputs)


@co.lowering("formula", RecurrentGradient)
def _unrolled_gradient(op: RecurrentGradient, *values: Array) -> tuple[Array, ...]:
    return op.pull(co.vjp, equations.unrolled, *values)
