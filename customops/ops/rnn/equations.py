"""The networks as plain equations, on Tensors or JAX values: the definition of what they compute.

With u = W x + b for each gate, and s the logistic function:

    LSTM:  i, f, o = s(u + R h);  g = tanh(u + R h);  c' = f c + i g;  h' = o tanh(c')
    GRU:   r, z = s(u + R h);  h' = (1 - z) n + z h, where
           n = tanh(u + r (R h + b_reset)) if linear before reset, else n = tanh(u + R (r h))
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from customops import Array

from .layouts import BR, BW, Network, R, W

States = tuple[Array, ...]
"""`(h, c)` for an LSTM and `(h,)` for a GRU."""
Sweep = Callable[["Weights", Array, States], tuple[Array, States]]
"""Runs one layer and direction from its first step to its last, giving every h and the states."""


class Weights(NamedTuple):
    """One layer and direction, with the gates in the layout's order. A GRU's last gate is n."""

    input: Array
    recurrent: Array
    bias: Array
    """`(..., 1, gates * hidden)`: all that is simply added."""
    reset_bias: Array
    """`(..., 1, hidden)`: what the reset gate multiplies, or None."""

    @classmethod
    def of(cls, xp: Any, network: Network, parts: dict[str, Array]) -> Weights:
        bias, reset_bias, size = parts[BW], None, network.hidden_size
        if network.has_reset_bias:
            reset_bias = parts[BR][..., None, -size:]
            if not network.layout.summed_bias:
                summed = bias[..., :-size] + parts[BR][..., :-size]
                bias = xp.concatenate([summed, bias[..., -size:]], axis=-1)
        elif BR in parts:
            bias = bias + parts[BR]
        return cls(parts[W], parts[R], bias[..., None, :], reset_bias)


def run_stack(
    xp: Any, network: Network, sweep: Sweep, x: Array, params: Array, *initial: Array
) -> tuple[Array, ...]:
    """All layers and directions, in the order of their states. Leading axes pass through."""
    parts = network.parts(params)
    finals: list[States] = []
    inputs = [x] * network.directions
    for layer in range(network.num_layers):
        outputs = []
        for direction, source in enumerate(inputs):
            weights = Weights.of(xp, network, parts[layer, direction])
            states = tuple(state[..., len(finals), :, :] for state in initial)
            y, states = sweep(weights, in_order(source, direction), states)
            outputs.append(in_order(y, direction))
            finals.append(states)
        x = xp.concatenate(outputs, axis=-1) if network.bidirectional else outputs[0]
        inputs = outputs if network.layout.separate_directions else [x] * network.directions
    return x, *(xp.stack(states, axis=-3) for states in zip(*finals, strict=True))


def in_order(sequence: Array, direction: int) -> Array:
    """`(..., steps, batch, width)` in the order that a direction reads it. Its own inverse."""
    return sequence[..., ::-1, :, :] if direction else sequence


def unrolled(network: Network, *inputs: Array) -> tuple[Array, ...]:
    """The network as a Python loop of NumPy calls, which any transform can follow."""

    def sweep(weights: Weights, x: Array, states: States) -> tuple[Array, States]:
        step, outputs = stepper(np, network, weights), []
        terms = projected(np, weights, x)
        for u in terms:
            states = step(u, states)
            outputs.append(states[0])
        y = np.stack(outputs) if outputs else terms[..., : network.hidden_size]
        return np.moveaxis(y, 0, -3), states

    return run_stack(np, network, sweep, *inputs)


def scanned(network: Network, *inputs: Array) -> tuple[Array, ...]:
    """The network in JAX."""
    import jax
    import jax.numpy as jnp

    def sweep(weights: Weights, x: Array, states: States) -> tuple[Array, States]:
        step = stepper(jnp, network, weights)

        def body(states: States, u: Array) -> tuple[States, Array]:
            states = step(u, states)
            return states, states[0]

        states, y = jax.lax.scan(body, states, projected(jnp, weights, x))
        return jnp.moveaxis(y, 0, -3), states

    with jax.default_matmul_precision("highest"):
        return run_stack(jnp, network, sweep, *inputs)


def projected(xp: Any, weights: Weights, x: Array) -> Array:
    """u for every step, with the steps first."""
    return xp.moveaxis(x, -3, 0) @ weights.input.mT + weights.bias


def stepper(xp: Any, network: Network, weights: Weights) -> Callable[[Array, States], States]:
    def named(values: Sequence[Array]) -> dict[str, Array]:
        return dict(zip(network.gates, values, strict=False))

    def logistic(a: Array) -> Array:
        return 0.5 * xp.tanh(0.5 * a) + 0.5

    split, size = functools.partial(xp.split, axis=-1), network.hidden_size
    recurrent = weights.recurrent.mT

    def lstm(u: Array, states: States) -> States:
        h, c = states
        a = named(split(u + h @ recurrent, 4))
        c = logistic(a["f"]) * c + logistic(a["i"]) * xp.tanh(a["g"])
        return logistic(a["o"]) * xp.tanh(c), c

    if network.cell == "lstm":
        return lstm
    to_gates, to_n = split(recurrent, [2 * size])

    def gru(u: Array, states: States) -> States:
        (h,), (u_gates, u_n) = states, split(u, [2 * size])
        a = named(split(logistic(u_gates + h @ to_gates), 2))
        if network.linear_before_reset:
            n = xp.tanh(u_n + a["r"] * (h @ to_n + weights.reset_bias))
        else:
            n = xp.tanh(u_n + (a["r"] * h) @ to_n)
        return (n + a["z"] * (h - n),)

    return gru
