from pathlib import Path

import numpy as np
import pytest
import torch

import customops as co
from customops.ops import rnn
from tests.ops.nn.against_torch import close, every_transform

LAYOUTS = ["mxnet", "torch", "onednn", "onnx"]
STATES = {"lstm": "hc", "gru": "h"}


def golden(cell, kind):
    """Results of MXNet 1.9.1, and the network's sizes."""
    data = dict(np.load(Path(__file__).parent / "golden" / f"mxnet_{cell}_{kind}.npz"))
    return data, {key: data[key].item() for key in ("hidden_size", "num_layers", "bidirectional")}


def random_inputs(rng, cell, layout="torch", steps=3, input_size=3, **sizes):
    count = rnn.param_count(layout, cell=cell, input_size=input_size, **sizes)
    depth = sizes.get("num_layers", 1) * (1 + sizes.get("bidirectional", False))
    states = rng.normal(size=(len(STATES[cell]), depth, 2, sizes["hidden_size"]))
    return rng.normal(size=(steps, 2, input_size)), rng.normal(0, 0.5, count), *states


def flat(outputs, xp=np):
    return xp.concatenate([y.reshape(-1) for y in outputs])


@pytest.mark.parametrize("cell", STATES)
@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        (kind, layout)
        for kind in ("l1_uni", "l2_bi", "l3_uni")
        for layout in LAYOUTS
        if layout != "onednn" or kind == "l1_uni"
    ],
)
def test_outputs_and_gradients_match_mxnet(cell, kind, layout):
    data, sizes = golden(cell, kind)

    def run(x, params, *states):
        params = rnn.convert(params, "mxnet", layout, cell=cell, input_size=3, **sizes)
        return getattr(rnn, cell)(x, params, *states, layout=layout, **sizes)

    inputs = ["x", "params", *(f"{state}0" for state in STATES[cell])]
    outputs = ["y", *(f"{state}n" for state in STATES[cell])]
    results, pullback = co.vjp(run, *(data[name] for name in inputs))
    for name, result in zip(outputs, results, strict=True):
        close(result, data[name], 1e-12)
    for _ in range(2):
        gradients = pullback(tuple(data[f"d{name}"] for name in outputs))
        for name, gradient in zip(inputs, gradients, strict=True):
            close(gradient, data[f"grad_{name}"], 1e-12)


@pytest.mark.parametrize("cell", STATES)
def test_every_transform_matches_torch(rng, cell):
    sizes = {"hidden_size": 2, "num_layers": 2, "bidirectional": True}
    module = getattr(torch.nn, cell.upper())(3, **sizes).double()
    shapes = {name: p.shape for name, p in module.named_parameters()}

    def theirs(x, params, *states):
        pieces = params.split([shape.numel() for shape in shapes.values()])
        named = {n: p.reshape(shape) for (n, shape), p in zip(shapes.items(), pieces, strict=True)}
        y, final = torch.func.functional_call(
            module, named, (x, states if states[1:] else states[0])
        )
        return flat([y, *(final if states[1:] else [final])], torch)

    every_transform(
        lambda *xs: flat(getattr(rnn, cell)(*xs, layout="torch", **sizes)),
        theirs,
        *random_inputs(rng, cell, **sizes),
    )


def test_the_gru_that_resets_first(rng):
    def theirs(x, params, h0):
        w, r, b = params.split([18, 12, 12])
        (wz, wr, wn), (rz, rr, rn) = w.reshape(3, 2, 3), r.reshape(3, 2, 2)
        (bz, br, bn), h, ys = b.reshape(2, 3, 2).sum(0), h0[0], []
        for step in x:
            z = (step @ wz.T + h @ rz.T + bz).sigmoid()
            reset = (step @ wr.T + h @ rr.T + br).sigmoid()
            h = (1 - z) * (step @ wn.T + (reset * h) @ rn.T + bn).tanh() + z * h
            ys.append(h)
        return flat([*ys, h], torch)

    options = {"hidden_size": 2, "linear_before_reset": False}

    def ours(x, params, h0, layout="onnx"):
        params = rnn.convert(params, "onnx", layout, cell="gru", input_size=3, **options)
        return flat(rnn.gru(x, params, h0, layout=layout, **options))

    inputs = random_inputs(rng, "gru", hidden_size=2)
    every_transform(ours, theirs, *inputs)
    every_transform(lambda *xs: ours(*xs, "onednn"), theirs, *inputs)


def test_a_onednn_stack_keeps_its_directions_apart(rng):
    sizes = {"hidden_size": 3, "num_layers": 2}
    inputs = random_inputs(rng, "lstm", "onednn", bidirectional=True, **sizes)

    def together(*inputs):
        return rnn.lstm(*inputs, layout="onednn", bidirectional=True, **sizes)[0]

    def apart(x, params, h0, c0):
        sections = [s.reshape(2, 2, -1) for s in np.split(params, [144, 288])]  # ldigo, ldigo, ldgo
        ys = []
        for d, order in enumerate([slice(None), slice(None, None, -1)]):
            own = flat([section[:, d] for section in sections])
            ys.append(
                rnn.lstm(x[order], own, h0[d::2], c0[d::2], layout="onednn", **sizes)[0][order]
            )
        return np.concatenate(ys, axis=-1)

    (y, pullback), (expected, expected_pullback) = co.vjp(together, *inputs), co.vjp(apart, *inputs)
    close(y, expected)
    close(flat(pullback(y)), flat(expected_pullback(y)))


@pytest.mark.parametrize("cell", STATES)
def test_each_gradient_alone(rng, cell):
    sizes = {"hidden_size": 2, "num_layers": 2, "bidirectional": True}
    inputs = random_inputs(rng, cell, **sizes)

    def loss(*inputs):
        return np.sum(np.sin(getattr(rnn, cell)(*inputs, **sizes)[1]))

    for i, expected in enumerate(co.grad(loss, tuple(range(len(inputs))))(*inputs)):
        close(co.grad(loss, i)(*inputs), expected)


@pytest.mark.parametrize("cell", STATES)
def test_no_steps_and_no_batch(rng, cell):
    x, params, *states = random_inputs(rng, cell, steps=0, hidden_size=2)

    def run(*inputs):
        return flat(getattr(rnn, cell)(*inputs, hidden_size=2))

    y, pullback = co.vjp(run, x, params, *states)
    close(y, flat(states))
    close(flat(pullback(y)), flat([0 * params, *states]))
    close(co.jvp(run, (x, params, *states), (x, params, *states))[1], y)
    close(co.grad(lambda p: np.sum(run(np.ones((2, 0, 3)), p)))(params), 0 * params)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cell", STATES)
def test_saturated_gates_in_float32(rng, cell):
    x, params, *_ = (v.astype("f4") for v in random_inputs(rng, cell, hidden_size=2))
    y, pullback = co.vjp(lambda p: getattr(rnn, cell)(1e4 * x, p, hidden_size=2)[0], params)
    assert y.dtype == "f4"
    close(y, getattr(rnn, cell)(1e4 * x, params.astype("f8"), hidden_size=2)[0], 1e-6)
    assert np.isfinite(pullback(y)[0]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"params": np.ones(55)}, r"\(55,\), expected \(56,\).*weight_ih 8x3 \+ weight_hh 8x2 \+"),
        ({"params": np.ones((1, 56))}, r"expected \(56,\)"),
        ({"layout": "onednn"}, r"expected \(48,\)"),
        ({"layout": "keras"}, "'keras' is not one of"),
        ({"x": np.ones((4, 3))}, r"pass x\[:, None\]"),
        ({"h0": np.ones((2, 2))}, r"h0 has shape \(2, 2\), expected \(1, 2, 2\)"),
        ({"c0": np.ones((1, 1, 2))}, "c0 has shape"),
        ({"hidden_size": 0}, "hidden_size must be at least 1"),
        ({"x": np.ones((4, 2, 3), complex)}, "expected real"),
    ],
)
def test_bad_input_raises_at_the_call(change, message):
    with pytest.raises(co.InputError, match=message):
        rnn.lstm(**{"x": np.ones((4, 2, 3)), "params": np.ones(56), "hidden_size": 2} | change)
