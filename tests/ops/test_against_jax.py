"""Values and gradients of each main family against JAX, on shapes and arguments that are drawn.

A family draws a function `f(xp, *inputs)` of either namespace, and the shapes of its inputs.
"""

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import customops as co
from tests.ops.conformance import assert_same, leaves

SIZES = st.integers(2, 4)
SHAPES = hnp.array_shapes(max_dims=3, min_side=2, max_side=4)
STACKS = hnp.array_shapes(min_dims=0, max_dims=1, max_side=2)


def an_axis(shape):
    return st.integers(-len(shape), len(shape) - 1)


def broadcasting(draw):
    return draw(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=3)).input_shapes


def elementwise(draw):
    def f(xp, x, y):
        unary = xp.tanh(x), xp.expm1(x), xp.arcsinh(x), xp.sinc(x), xp.log1p(xp.abs(x))
        binary = xp.maximum, xp.hypot, xp.arctan2, xp.logaddexp, xp.remainder
        return *unary, *(g(x, y) for g in binary), xp.abs(x) ** y, xp.where(x > y, x / y, x * y)

    return f, broadcasting(draw)


def special(draw):
    import jax.scipy.special

    def f(xp, x, y):
        sp = scipy.special if xp is np else jax.scipy.special
        return sp.erf(x), sp.expit(x), sp.i0e(x), sp.gammaln(xp.abs(y)), sp.xlogy(x, y * y)

    return f, broadcasting(draw)


def reductions(draw):
    shape = draw(SHAPES)
    axis = draw(st.none() | an_axis(shape))
    names = "prod", "max", "var", "std", "cumprod", "sort"
    return lambda xp, x: [getattr(xp, name)(x, axis=axis) for name in names], [shape]


def shapes(draw):
    shape = draw(SHAPES)
    axis, order = draw(an_axis(shape)), draw(st.permutations(range(len(shape))))
    shift, copies = draw(st.integers(-5, 5)), draw(st.integers(1, 3))
    mode = draw(st.sampled_from(["constant", "edge", "reflect", "wrap"]))

    def f(xp, x):
        moved = xp.transpose(x, order), xp.roll(x, shift, axis), xp.flip(x, axis)
        grown = xp.tile(x, copies), xp.repeat(x, copies, axis), xp.pad(x, (copies, 1), mode)
        return *moved, *grown, *xp.array_split(xp.concatenate([x, x * x], axis), 3, axis)

    return f, [shape]


def indexing(draw):
    shape = draw(SHAPES)
    basic = draw(hnp.basic_indices(shape, allow_newaxis=True))
    rows = draw(hnp.arrays(int, SIZES, elements=st.integers(-shape[0], shape[0] - 1)))

    def f(xp, x, v):
        return x[basic], x[rows], x.at[basic].set(v), x.at[rows].add(x[rows] * v)

    return f, [shape, ()]


def products(draw):
    stack, m, k, n = draw(STACKS), draw(SIZES), draw(SIZES), draw(SIZES)

    def f(xp, a, b):
        return a @ b, xp.einsum("...ij,jk,jl->l...i", a, b, b), xp.kron(a, b), xp.inner(a, b.T)

    return f, [(*stack, m, k), (k, n)]


def sampled_data(draw):
    n, mode = draw(st.integers(2, 9)), draw(st.sampled_from(["full", "same", "valid"]))
    norm = draw(st.sampled_from(["backward", "ortho", "forward"]))

    def f(xp, x, v):
        filtered = xp.fft.irfft(xp.fft.rfft(x, n, norm=norm) * xp.fft.fft(v, n // 2 + 1), n)
        return filtered, xp.convolve(x, v, mode), xp.gradient(x), xp.polyval(v, x)

    return f, [(draw(st.integers(4, 7)),), (draw(SIZES),)]


def linear_algebra(draw):
    stack, m, n = draw(STACKS), draw(SIZES), draw(SIZES)

    def f(xp, a):
        la, gram = xp.linalg, a @ a.mT + np.eye(m)
        factors = la.cholesky(gram), la.eigvalsh(gram), la.svdvals(a)
        return *factors, la.solve(gram, a), la.slogdet(gram)[1]

    return f, [(*stack, m, n)]


def layers(draw):
    import jax

    stride, padding, dilation = (draw(st.integers(low, 2)) for low in (1, 0, 1))
    channels, axis = draw(SIZES), draw(st.integers(-3, 2))

    def f(xp, x, w):
        if xp is np:
            nn, y = co.ops.nn, co.ops.nn.conv(x, w, None, stride, padding, dilation)
        else:
            pairs = [(padding, padding)]
            nn, y = jax.nn, jax.lax.conv_general_dilated(x, w, [stride], pairs, None, [dilation])
        return nn.relu(y), nn.softmax(y, axis), nn.log_softmax(y, axis)

    return f, [(2, channels, draw(st.integers(5, 7))), (draw(SIZES), channels, 3)]


FAMILIES = [
    elementwise,
    special,
    reductions,
    shapes,
    indexing,
    products,
    sampled_data,
    linear_algebra,
    layers,
]


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=4)
@given(data=st.data(), seed=st.integers(0, 2**16))
def test_values_and_gradients_equal_those_of_jax(family, data, seed):
    import jax

    f, input_shapes = family(data.draw)
    rng = np.random.default_rng(seed)
    inputs = [np.asarray(rng.normal(size=shape)) for shape in input_shapes]
    outputs, pullback = co.vjp(lambda *xs: leaves(f(np, *xs)), *inputs)
    cotangents = tuple(np.asarray(rng.normal(size=y.shape)) for y in outputs)

    def in_jax(inputs, cotangents):
        outputs, pullback = jax.vjp(lambda *xs: leaves(f(jax.numpy, *xs)), *inputs)
        return outputs, pullback(cotangents)

    quickly = {"xla_backend_optimization_level": 0}  # compiling is nearly all of the time
    with jax.enable_x64(True):
        values, gradients = jax.jit(in_jax, compiler_options=quickly)(inputs, cotangents)
    assert_same(outputs, values, 1e-10)
    assert_same(pullback(cotangents), gradients, 1e-10)
