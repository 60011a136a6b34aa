"""Every function at ordinary inputs: values, dtypes, derivatives and batching."""

import numpy as np
import pytest

import customops as co
from tests.ops.linalg.cases import (
    CASES,
    ROWS,
    Peers,
    assert_all_close,
    assert_two_derivatives,
    draw,
    floating,
    inner,
    label,
)

rows = pytest.mark.parametrize(("name", "shapes"), ROWS, ids=label)
double = pytest.mark.parametrize("dtype", ["float64", "complex128"])


def gradient_of(case, weights):
    return lambda *xs: co.grad(lambda xs: inner(weights, case.ours(*xs)))(xs)


@rows
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_values_and_dtypes_are_numpys(rng, name, shapes, dtype):
    case = CASES[name]
    inputs = case.inputs(rng, shapes, dtype)
    expected = floating(case.f(Peers(), *inputs))
    for actual in (case.ours(*inputs), co.vjp(case.ours, *inputs)[0]):
        assert [y.dtype for y in actual] == [y.dtype for y in expected]
        assert_all_close(actual, expected, 100 * np.finfo(dtype).eps)


@rows
@double
def test_two_derivatives_in_both_modes(rng, name, shapes, dtype):
    assert_two_derivatives(rng, CASES[name].ours, CASES[name].inputs(rng, shapes, dtype))


@rows
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_single_precision_follows_double(rng, name, shapes, dtype):
    case = CASES[name]
    inputs = case.inputs(rng, shapes, dtype)
    wide = [x.astype(np.result_type(x, np.float64)) for x in inputs]
    gradient = gradient_of(case, [draw(rng, y.shape, y.dtype) for y in case.ours(*inputs)])
    assert {g.dtype.name for g in gradient(*inputs)} == {dtype}
    assert_all_close(gradient(*inputs), gradient(*wide), 1e-4)
    assert_all_close(*(co.jvp(case.ours, xs, xs)[1] for xs in (inputs, wide)), 1e-4)


@rows
def test_vmap_equals_a_loop(rng, name, shapes, monkeypatch):
    case = CASES[name]
    first, *others = case.inputs(rng, shapes, "complex128", batch=(2,))
    weights = [draw(rng, y.shape, y.dtype) for y in case.ours(first[0], *(x[0] for x in others))]
    monkeypatch.setattr("customops.grad.loops.Mapped.forward", None)  # no op may loop
    for f in (case.ours, gradient_of(case, weights), lambda *xs: co.jvp(case.ours, xs, xs)[1]):
        for axes in {(0, 0), (None, 0), (0, None)} if others else {(0,)}:
            inputs = [x if a == 0 else x[0] for x, a in zip([first, *others], axes, strict=True)]
            pairs = list(zip(inputs, axes, strict=True))
            looped = [f(*(x[i] if a == 0 else x for x, a in pairs)) for i in range(2)]
            expected = [np.stack(parts) for parts in zip(*looped, strict=True)]
            assert_all_close(co.vmap(f, axes)(*inputs), expected, 1e-11)
