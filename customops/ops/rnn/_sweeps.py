"""The fused kernels: the forward sweep and backpropagation through time, on plain arrays.

Every array has one leading axis of independent networks, for `vmap`. Only the product with the
recurrent matrix is inside the time loop; the input projection and the gradients of the weights
are each one product over all steps.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from customops import Array

from .equations import States, Weights, in_order, run_stack
from .layouts import BR, BW, Network, R, W


class Sweep:
    """One layer and direction, run when it is built. It keeps what going back needs."""

    def __init__(self, network: Network, weights: Weights, x: Array, states: States) -> None:
        self.network, self.weights, self.x = network, weights, np.ascontiguousarray(x)
        stack, steps, batch, _ = x.shape
        count, size = len(network.gates), network.hidden_size
        self.places = {gate: index for index, gate in enumerate(network.gates)}
        by_gate = weights.input.reshape(stack, count, size, x.shape[-1])
        gates = _rows(self.x)[:, None] @ by_gate.mT
        gates += weights.bias.reshape(stack, count, 1, size)
        self.gates = gates.reshape(stack, count, steps, batch, size).transpose(2, 1, 0, 3, 4)
        """`(steps, gates, stack, batch, hidden)`: u, and after its step the gate's value."""
        self.states = tuple(self._sequence(steps + 1) for _ in states)
        """Each state before the first step and after every step."""
        for sequence, state in zip(self.states, states, strict=True):
            sequence[0] = state
        self.saved = self._sequence(steps)
        """One more value of each step, which the cell chooses."""
        with np.errstate(over="ignore", under="ignore"):
            for t in range(steps):
                self.step(t)

    def step(self, t: int) -> None:
        raise NotImplementedError

    def step_back(self, t: int, du: Array, cotangents: States) -> States:
        """From the cotangents of the states after step t, those before it. It fills `du[t]`."""
        raise NotImplementedError

    def recurrent_gradient(self, du: Array, into: dict[str, Array]) -> None:
        into[R][...] = _rows(du).mT @ _rows(self.states[0][:-1].swapaxes(0, 1))

    def back(
        self, dy: Array, cotangents: States, into: dict[str, Array] | None, needs_x: bool
    ) -> tuple[Array, States]:
        """The gradients of x and the first states. Those of the weights go `into` their views."""
        du = np.empty((*self.x.shape[:3], self.weights.input.shape[1]), self.x.dtype)
        for t in reversed(range(len(self.gates))):
            cotangents = self.step_back(t, du, (cotangents[0] + dy[:, t], *cotangents[1:]))
        if into is not None:
            into[W][...] = _rows(du).mT @ _rows(self.x)
            into[BW][...] = _rows(du).sum(1)
            if not self.network.layout.summed_bias:
                into[BR][...] = into[BW]
        dx = (_rows(du) @ self.weights.input).reshape(self.x.shape) if needs_x else None
        if into is not None:
            self.recurrent_gradient(du, into)
        return dx, cotangents

    def _sequence(self, steps: int) -> Array:
        stack, _, batch, _ = self.x.shape
        shape = (stack, steps, batch, self.network.hidden_size)
        return np.empty(shape, self.x.dtype).swapaxes(0, 1)

    def _by_gate(self, joined: Array) -> Array:
        """`(stack, batch, gates * hidden)` seen as `(gates, stack, batch, hidden)`."""
        (stack, batch, width), size = joined.shape, self.network.hidden_size
        return joined.reshape(stack, batch, width // size, size).transpose(2, 0, 1, 3)

    def _named(self, gates: Array, names: str) -> list[Array]:
        return [gates[self.places[name]] for name in names]


class LstmSweep(Sweep):
    """Saves tanh(c)."""

    def step(self, t: int) -> None:
        (h, c), gates = self.states, self.gates[t]
        gates += self._by_gate(_times(h[t], self.weights.recurrent.mT))
        i, f, g, o = self._named(gates, "ifgo")
        for gate in (i, f, o):
            _logistic(gate)
        np.tanh(g, out=g)
        np.add(f * c[t], i * g, out=c[t + 1])
        np.multiply(o, np.tanh(c[t + 1], out=self.saved[t]), out=h[t + 1])

    def step_back(self, t: int, du: Array, cotangents: States) -> States:
        dh, dc = cotangents
        i, f, g, o = self._named(self.gates[t], "ifgo")
        di, df, dg, do = self._named(self._by_gate(du[:, t]), "ifgo")
        squashed, h, c = self.saved[t], self.states[0][t + 1], self.states[1][t]
        dc = dc + dh * (o - h * squashed)
        written, kept = dc * i, dc * f
        np.multiply(written * g, 1 - i, out=di)
        np.multiply(kept * c, 1 - f, out=df)
        np.multiply(written, 1 - g * g, out=dg)
        np.multiply(dh * h, 1 - o, out=do)
        return _times(du[:, t], self.weights.recurrent), kept


class _GruSweep(Sweep):
    def _blend(self, t: int, n: Array, z: Array) -> None:
        (h,) = self.states
        np.tanh(n, out=n)
        np.add(n, z * (h[t] - n), out=h[t + 1])

    def _blend_back(self, t: int, dh: Array, dz: Array, dn: Array) -> Array:
        """Fills in du for z and n, and returns what passes straight to the previous h."""
        z, n = self._named(self.gates[t], "zn")
        renewed = dh * (1 - z)
        np.multiply(renewed * z, self.states[0][t] - n, out=dz)
        np.multiply(renewed, 1 - n * n, out=dn)
        return dh * z


class ResetAfterSweep(_GruSweep):
    """The GRU that is linear before its reset. Saves R_n h + b_reset."""

    def step(self, t: int) -> None:
        gates = self.gates[t]
        product = self._by_gate(_times(self.states[0][t], self.weights.recurrent.mT))
        gates[:2] += product[:2]
        _logistic(gates[:2])
        r, z, n = self._named(gates, "rzn")
        n += r * np.add(product[2], self.weights.reset_bias, out=self.saved[t])
        self._blend(t, n, z)

    def step_back(self, t: int, du: Array, cotangents: States) -> States:
        (r,) = self._named(self.gates[t], "r")
        dr, dz, dn = self._named(self._by_gate(du[:, t]), "rzn")
        dh = self._blend_back(t, cotangents[0], dz, dn)
        dsaved = dn * r
        np.multiply(dsaved * self.saved[t], 1 - r, out=dr)
        dproduct = du[:, t].copy()
        self._by_gate(dproduct)[2] = dsaved
        dh += _times(dproduct, self.weights.recurrent)
        return (dh,)

    def recurrent_gradient(self, du: Array, into: dict[str, Array]) -> None:
        size = self.network.hidden_size
        du[..., -size:] *= self.gates[:, self.places["r"]].swapaxes(0, 1)
        into[BR][:, -size:] = _rows(du)[..., -size:].sum(1)
        super().recurrent_gradient(du, into)


class ResetBeforeSweep(_GruSweep):
    """The GRU that resets before the product. Saves r h."""

    def step(self, t: int) -> None:
        gates, h, (to_gates, to_n) = self.gates[t], self.states[0][t], self._matrices()
        gates[:2] += self._by_gate(_times(h, to_gates.mT))
        _logistic(gates[:2])
        r, z, n = self._named(gates, "rzn")
        n += _times(np.multiply(r, h, out=self.saved[t]), to_n.mT)
        self._blend(t, n, z)

    def step_back(self, t: int, du: Array, cotangents: States) -> States:
        (r,), (to_gates, to_n) = self._named(self.gates[t], "r"), self._matrices()
        dr, dz, dn = self._named(self._by_gate(du[:, t]), "rzn")
        dh = self._blend_back(t, cotangents[0], dz, dn)
        dsaved = np.ascontiguousarray(_times(dn, to_n))
        np.multiply(dsaved * self.saved[t], 1 - r, out=dr)
        dh += dsaved * r
        dh += _times(du[:, t, :, : to_gates.shape[1]], to_gates)
        return (dh,)

    def recurrent_gradient(self, du: Array, into: dict[str, Array]) -> None:
        size, columns = self.network.hidden_size, _rows(du).mT
        into[R][:, :-size] = columns[:, :-size] @ _rows(self.states[0][:-1].swapaxes(0, 1))
        into[R][:, -size:] = columns[:, -size:] @ _rows(self.saved.swapaxes(0, 1))

    def _matrices(self) -> tuple[Array, Array]:
        size = self.network.hidden_size
        return self.weights.recurrent[:, :-size], self.weights.recurrent[:, -size:]


def forward(
    network: Network, inputs: Sequence[Array], sweeps: list[Sweep] | None
) -> tuple[Array, ...]:
    """The outputs for `(x, params, *states)`. `sweeps` receives what `backward` needs."""
    gru = ResetAfterSweep if network.linear_before_reset else ResetBeforeSweep
    cell = LstmSweep if network.cell == "lstm" else gru

    def run(weights: Weights, x: Array, states: States) -> tuple[Array, States]:
        sweep = cell(network, weights, x, states)
        if sweeps is not None:
            sweeps.append(sweep)
        return sweep.states[0][1:].swapaxes(0, 1), tuple(s[-1].copy() for s in sweep.states)

    return run_stack(np, network, run, *inputs)


def backward(
    network: Network, sweeps: list[Sweep], cotangents: Sequence[Array], needs: Sequence[bool]
) -> tuple[Array, ...]:
    """The gradients of `(x, params, *states)`, the first two only where `needs` says so."""
    dy, *dfinal = cotangents
    dparams = np.empty((len(dy), network.length), dy.dtype) if needs[1] else None
    parts = network.parts(dparams) if needs[1] else {}
    dinitial = [np.empty(g.shape, g.dtype) for g in dfinal]
    doutputs = np.split(dy, network.directions, -1)
    for layer in reversed(range(network.num_layers)):
        dinputs: list[Array] = []
        needs_x = layer > 0 or needs[0]
        for direction, g in enumerate(doutputs):
            index = layer * network.directions + direction
            dx, dstates = sweeps[index].back(
                in_order(g, direction),
                tuple(state[:, index] for state in dfinal),
                parts.get((layer, direction)),
                needs_x,
            )
            for target, dstate in zip(dinitial, dstates, strict=True):
                target[:, index] = dstate
            dinputs.append(in_order(dx, direction) if needs_x else None)
        if layer and network.layout.separate_directions:
            doutputs = dinputs
            continue
        if needs_x:
            dx = functools.reduce(np.add, dinputs)
        if layer:
            doutputs = np.split(dx, network.directions, -1)
    return dx, dparams, *dinitial


def _rows(x: Array) -> Array:
    """`(stack, steps, batch, width)` as one matrix for each network."""
    return x.reshape(len(x), x.shape[1] * x.shape[2], x.shape[3])


def _times(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix`, computed transposed: BLAS is quicker with the large matrix on the left."""
    return (matrix.mT @ rows.mT).mT


def _logistic(x: Array) -> None:
    np.exp(np.negative(x, out=x), out=x)
    x += 1
    np.divide(1, x, out=x)
