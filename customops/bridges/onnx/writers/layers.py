"""Softmax, normalization, losses and recurrent networks."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.spec import Spec
from ....grad import vjp
from ....graph import scan
from ....ops import nn
from ....ops.common.layout import along
from ....ops.common.values import cast
from ....ops.rnn import equations
from ....ops.rnn.layouts import BR, BW, LAYOUTS, R, W
from ..formulas import standardized
from .table import arange, node, writes


@writes("nn.softmax")
def _softmax(op: Any, out: Spec, x: Array) -> Array:
    return node("Softmax", out, cast(x, out.dtype), axis=op.axis)


@writes("nn.log_softmax")
def _log_softmax(op: Any, out: Spec, x: Array) -> Array:
    return node("LogSoftmax", out, cast(x, out.dtype), axis=op.axis)


@writes("nn.one_hot")
def _one_hot(op: Any, out: Spec, labels: Array) -> Array:
    return labels[..., None] == arange(op.classes)


@writes("nn.cross_entropy")
def _cross_entropy(op: Any, out: Spec, logits: Array, labels: Array) -> Array:
    counted = np.broadcast_to(labels != op.ignore_index, out.shape)
    logs = nn.log_softmax(np.where(counted[..., None], logits, 0))
    chosen = np.take_along_axis(logs, np.where(counted, labels, 0)[..., None], -1)
    return np.where(counted, -chosen[..., 0], 0)


# An attribute such as epsilon is a float32, so double precision takes the formulas.


@writes("nn.layer_norm")
def _layer_norm(op: Any, out: Spec, *inputs: Array) -> Array:
    x, weight, bias = (cast(v, out.dtype) for v in inputs)
    if out.dtype != np.float64:
        return node("LayerNormalization", out, x, weight, bias, axis=-op.rank, epsilon=op.eps)
    return standardized(x, tuple(range(-op.rank, 0)), op.eps)[0] * weight + bias


@writes("nn.batch_norm")
def _batch_norm(op: Any, out: Spec, *inputs: Array) -> Array:
    x, mean, variance, weight, bias = (cast(v, out.dtype) for v in inputs)
    if out.dtype != np.float64:
        return node("BatchNormalization", out, x, weight, bias, mean, variance, epsilon=op.eps)
    mean, scale, bias = (
        along(v, 1, x.ndim) for v in (mean, weight / np.sqrt(variance + op.eps), bias)
    )
    return (x - mean) * scale + bias


@writes("nn.batch_norm_training")
def _batch_norm_training(op: Any, out: Spec, x: Array, weight: Array, bias: Array) -> Array:
    z, _, _ = standardized(cast(x, out.dtype), (0, *range(2, x.ndim)), op.eps)
    return z * along(weight, 1, x.ndim) + along(bias, 1, x.ndim)


def _scanned(network: Any, *inputs: Array) -> tuple[Array, ...]:
    """The network's equations in a scan."""

    def sweep(weights: Any, x: Array, states: Any) -> Any:
        step = equations.stepper(np, network, weights)

        def body(states: Any, u: Array) -> Any:
            states = step(u, states)
            return states, states[0]

        states, y = scan(body, states, equations.projected(np, weights, x))
        return np.moveaxis(y, 0, -3), states

    return equations.run_stack(np, network, sweep, *inputs)


@writes("rnn.lstm", "rnn.gru")
def _recurrent(op: Any, out: tuple[Spec, ...], *inputs: Array) -> Any:
    """A node for each layer. ONNX Runtime has these only in single precision."""
    x, params, *states = (cast(v, out[0].dtype) for v in inputs)
    network = op.network(x.shape[-1])
    if x.dtype == np.float64 or x.ndim > 3 or network.layout.summed_bias:
        return op.evaluate(_scanned, *inputs)
    parts, count, finals = network.parts(params), network.directions, []
    order = [network.gates.index(gate) for gate in LAYOUTS["onnx"].gates[op.cell]]
    attributes = {
        "hidden_size": op.hidden_size,
        "direction": ("forward", "bidirectional")[count - 1],
    }
    if op.cell == "gru":
        attributes["linear_before_reset"] = int(op.linear_before_reset)

    def stacked(layer: int, part: str) -> Array:
        gates = (np.split(parts[layer, i][part], len(order)) for i in range(count))
        return np.stack([np.concatenate([blocks[i] for i in order]) for blocks in gates])

    for layer in range(op.num_layers):
        w, r, *biases = (stacked(layer, part) for part in (W, R, BW, BR))
        own = [state[layer * count : (layer + 1) * count] for state in states]
        y = Spec((x.shape[0], count, x.shape[1], op.hidden_size), x.dtype)
        operands = x, w, r, np.concatenate(biases, 1), None, *own
        y, *final = node(op.cell.upper(), (y, *own), *operands, **attributes)
        x = np.swapaxes(y, 1, 2).reshape(out[0].shape)
        finals.append(final)
    return x, *(np.concatenate(layers) for layers in zip(*finals, strict=True))


@writes("rnn.gradient")
def _recurrent_gradient(op: Any, out: Any, *values: Array) -> Any:
    return op.pull(vjp, _scanned, *values)
