"""LSTM, GRU and RNN. The usual LSTM and GRU are single ops, and every other form is a scan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from ....core import dims
from ....core.arrays import Array
from ....core.errors import ShapeError, UnsupportedError
from ....graph import scan
from ....ops import nn, rnn, special
from ....ops.common.layout import full
from ....ops.common.sizes import positions
from ._table import converts
from .elementwise import elu, leaky_relu, softplus
from .indexing import reverse_sequence

Activation = Callable[[Array], Array]
States = list[Array]
Step = Callable[[int, Sequence[Activation], Array, States], States]
"""From the direction, its activations, `W x + Wb` and the states to the next states."""

# Each function, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "relu": (nn.relu,),
    "tanh": (np.tanh,),
    "sigmoid": (special.expit,),
    "softsign": (lambda x: x / (1 + np.abs(x)),),
    "softplus": (softplus,),
    "leakyrelu": (leaky_relu, 0.01),
    "thresholdedrelu": (lambda x, a: np.where(x > a, x, 0), 1.0),
    "elu": (lambda x, a: elu(x, alpha=a), 1.0),
    "affine": (lambda x, a, b: a * x + b, 1.0, 0.0),
    "scaledtanh": (lambda x, a, b: a * np.tanh(b * x), 1.0, 1.0),
    "hardsigmoid": (lambda x, a, b: np.clip(a * x + b, 0, 1), 0.2, 0.5),
}


class _Layer:
    """What the three node types share, with the sequence on the first axis."""

    def __init__(
        self,
        inputs: Sequence[Array],
        states: Sequence[Array],
        usual: tuple[str, ...],
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
    ) -> None:
        x, self.w, self.r, bias, self.lengths = inputs
        if direction not in ("forward", "reverse", "bidirectional"):
            raise UnsupportedError(f"attribute direction={direction!r} is not supported")
        if layout not in (0, 1):
            raise UnsupportedError(f"attribute layout={layout!r} is not supported")
        self.backward = [False, True] if direction == "bidirectional" else [direction == "reverse"]
        count, self.size = len(self.backward), self.r.shape[-1]
        if self.w.shape[0] != count or not dims.compatible(hidden_size or self.size, self.size):
            raise ShapeError(
                f"weights of shapes {self.w.shape} and {self.r.shape} do not suit "
                f"direction={direction!r} and hidden_size={hidden_size}"
            )
        self.layout, self.clip = layout, clip
        self.x = np.swapaxes(x, 0, 1) if layout else x
        self.bias = full((count, 2 * self.w.shape[1]), 0, x.dtype) if bias is None else bias
        rows = np.zeros_like(positions(self.x, 1), x.dtype)[:, None]  # follows the batch's size
        zeros = rows + np.zeros((count, 1, self.size), x.dtype)
        self.states = [
            zeros if s is None else np.swapaxes(s, 0, 1) if layout else s for s in states
        ]
        # The standard's own default for RNN lists both directions, even if there is only one.
        if len(activations) not in (0, len(usual) * count, len(usual) * 2):
            raise ShapeError(f"expected {len(usual) * count} activations, got {activations}")
        names = [name.lower() for name in activations or usual * count][: len(usual) * count]
        alphas, betas = iter(activation_alpha), iter(activation_beta)
        self.activations = [_activation(name, alphas, betas) for name in names]
        self.is_usual = names == [*usual] * count and clip is None and self.lengths is None

    def clipped(self, x: Array) -> Array:
        return x if self.clip is None else np.clip(x, -self.clip, self.clip)

    def recurrent(self, direction: int, h: Array, rows: slice = slice(None)) -> Array:
        """`R h + Rb`, for some rows."""
        bias = self.bias[direction, self.w.shape[1] :]
        return h @ self.r[direction, rows].T + bias[rows]

    def fused(self, function: Callable[..., Any], **options: Any) -> list[Array]:
        params = np.concatenate([self.w.ravel(), self.r.ravel(), self.bias.ravel()])
        both, reverse = len(self.backward) == 2, self.backward == [True]
        x = self.x[::-1] if reverse else self.x
        options |= {"hidden_size": self.size, "bidirectional": both, "layout": "onnx"}
        y, *states = function(x, params, *self.states, **options)
        y = np.stack(np.split(y, 2, -1), 1) if both else (y[::-1] if reverse else y)[:, None]
        return self._laid_out(y, states)

    def scanned(self, step: Step) -> list[Array]:
        sweeps = [self._sweep(step, direction) for direction in range(len(self.backward))]
        y, *states = zip(*sweeps, strict=True)
        return self._laid_out(np.stack(y, 1), [np.stack(state) for state in states])

    def _sweep(self, step: Step, direction: int) -> list[Array]:
        each = len(self.activations) // len(self.backward)
        activations = self.activations[direction * each :][:each]
        lengths = self.lengths

        def in_order(sequence: Array) -> Array:
            if not self.backward[direction]:
                return sequence
            return sequence[::-1] if lengths is None else reverse_sequence(sequence, lengths)

        def body(states: States, item: tuple[Array, Array]) -> tuple[States, Array]:
            new = step(direction, activations, item[0], states)
            if lengths is None:
                return new, new[0]
            active = (item[1] < lengths)[:, None]
            kept = [np.where(active, a, b) for a, b in zip(new, states, strict=True)]
            return kept, np.where(active, new[0], 0)

        u = in_order(self.x) @ self.w[direction].T + self.bias[direction, : self.w.shape[1]]
        states, y = scan(body, [state[direction] for state in self.states], (u, positions(u, 0)))
        if lengths is not None:  # as in ONNX Runtime, a sequence without steps ends in zeros
            states = [np.where((lengths > 0)[:, None], state, 0) for state in states]
        return [in_order(y), *states]

    def _laid_out(self, y: Array, states: Sequence[Array]) -> list[Array]:
        if not self.layout:
            return [y, *states]
        return [y.transpose(2, 0, 1, 3), *(np.swapaxes(state, 0, 1) for state in states)]


def _activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    function, *defaults = _ACTIVATIONS[name]
    values = [next(given, value) for given, value in zip((alphas, betas), defaults, strict=False)]
    return lambda x: function(x, *values)


@converts("LSTM")
def _lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: Array = None,
    h0: Array = None,
    c0: Array = None,
    peepholes: Array = None,
    *,
    input_forget: Literal[0, 1] = 0,
    **shared: Any,
) -> list[Array]:
    layer = _Layer((x, w, r, bias, lengths), (h0, c0), ("sigmoid", "tanh", "tanh"), **shared)
    if layer.is_usual and peepholes is None and not input_forget:
        return layer.fused(rnn.lstm)

    def step(direction: int, activations: Sequence[Activation], u: Array, states: States) -> States:
        (gate, squash, output), (h, c) = activations, states
        i, o, f, g = np.split(u + layer.recurrent(direction, h), 4, -1)
        pi, po, pf = (0, 0, 0) if peepholes is None else np.split(peepholes[direction], 3)
        i = gate(layer.clipped(i + pi * c))
        f = 1 - i if input_forget else gate(layer.clipped(f + pf * c))
        c = f * c + i * squash(layer.clipped(g))
        return [gate(layer.clipped(o + po * c)) * output(c), c]

    return layer.scanned(step)


@converts("GRU")
def _gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: Array = None,
    h0: Array = None,
    *,
    linear_before_reset: int = 0,
    **shared: Any,
) -> list[Array]:
    layer = _Layer((x, w, r, bias, lengths), (h0,), ("sigmoid", "tanh"), **shared)
    if layer.is_usual:
        return layer.fused(rnn.gru, linear_before_reset=bool(linear_before_reset))
    gates, rest = slice(2 * layer.size), slice(2 * layer.size, None)

    def step(direction: int, activations: Sequence[Activation], u: Array, states: States) -> States:
        (gate, squash), (h,) = activations, states
        both = gate(layer.clipped(u[:, gates] + layer.recurrent(direction, h, gates)))
        z, reset = np.split(both, 2, -1)
        if linear_before_reset:
            memory = reset * layer.recurrent(direction, h, rest)
        else:
            memory = layer.recurrent(direction, reset * h, rest)
        return [(1 - z) * squash(layer.clipped(u[:, rest] + memory)) + z * h]

    return layer.scanned(step)


@converts("RNN")
def _rnn(
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: Array = None,
    h0: Array = None,
    **shared: Any,
) -> list[Array]:
    layer = _Layer((x, w, r, bias, lengths), (h0,), ("tanh",), **shared)

    def step(direction: int, activations: Sequence[Activation], u: Array, states: States) -> States:
        return [activations[0](layer.clipped(u + layer.recurrent(direction, states[0])))]

    return layer.scanned(step)
