"""Correct ops that are hard to verify. Each must pass at every seed."""

import jax
import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
import scipy.special

import customops as co
from customops.core.op.domains import (
    index,
    integers,
    interval,
    invertible,
    positive,
    positive_definite,
    symmetric,
)
from tests.checks.faulty_ops import (
    BINARY,
    arrhenius,
    assigned,
    cholesky_vjp,
    clipped_log,
    in_place,
    in_units,
    weighted,
)
from tests.checks.zoo import (
    COMPLEX,
    DOUBLE,
    make,
    normal,
    scattered,
    sigmoid,
    sine,
    softmax,
    unary,
    unstrided,
    within,
)

FLOAT64 = ("float64",)


def nonzero(x):
    return np.where(x == 0, 1, x)


def single(f):
    return lambda x: f(np.asarray(x).astype(np.float32)).astype(x.dtype)


def opaque(f):
    """A function that JAX cannot follow."""
    return lambda x: f(np.asarray(x))


def bisection(tolerance):
    """The root of y**3 + y = x."""

    def solve(x):
        low, high = np.full(x.shape, -16.0), np.full(x.shape, 16.0)
        for _ in range(int(np.log2(32 / tolerance))):
            middle = (low + high) / 2
            below = middle**3 + middle < np.asarray(x)
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return ((low + high) / 2).astype(x.dtype)

    return solve


def fixed_point(tolerance):
    """The root of y = x + sin(y) / 2."""

    def solve(x):
        y = x = np.asarray(x)
        for _ in range(200):
            y, before = x + np.sin(y) / 2, y
            if np.all(abs(y - before) < tolerance):
                break
        return y

    return solve


def implicit(solve, slope, **body):
    return unary(solve, lambda x: slope(solve(x)), **body)


def pendulum(x):
    start = np.asarray(x, float)
    solution = scipy.integrate.solve_ivp(lambda t, s: [s[1], -np.sin(s[0])], (0, 2), start)
    return solution.y[:, -1].astype(x.dtype)


def pendulum_vjp(g, x):
    def rate(t, s):
        return [s[1], -np.sin(s[0]), s[4], s[5], -np.cos(s[0]) * s[2], -np.cos(s[0]) * s[3]]

    solution = scipy.integrate.solve_ivp(rate, (0, 2), [*np.asarray(x), 1, 0, 0, 1])
    return g @ solution.y[2:, -1].reshape(2, 2)


def conjugate_gradients(x):
    matrix = scipy.sparse.diags([-1.0, 3.0, -1.0], [-1, 0, 1], (len(x), len(x)))
    return scipy.sparse.linalg.cg(matrix, np.asarray(x), rtol=1e-5)[0].astype(x.dtype)


def eigh_vjp(g, x):
    vectors = np.linalg.eigh(x)[1]
    return (vectors * g) @ vectors.conj().T


def nuclear_vjp(g, x):
    u, _, vh = np.linalg.svd(x, full_matrices=False)
    return g * u @ vh


def solve_vjp(g, x, y):
    adjoint = np.linalg.solve(x.T, g)
    return -np.outer(adjoint, np.linalg.solve(x, y)), adjoint


def standardized(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


def standardized_vjp(g, x):
    y = standardized(x)
    return (g - g.mean() - y * np.mean(g * y)) / np.sqrt(x.var() + 1e-5)


def dropout_mask(x, seed):
    return np.random.default_rng(int(seed)).random(x.shape) < 0.7


def simplex(x):
    ordered = np.sort(x)[::-1]
    levels = (np.cumsum(ordered) - 1) / np.arange(1, len(x) + 1, dtype=x.dtype)
    return np.maximum(x - levels.max(), 0)


def simplex_vjp(g, x):
    support = simplex(x) > 0
    return support * (g - np.sum(g * support) / np.sum(support))


def soft_sort(x):
    return softmax(-abs(np.sort(x)[:, None] - x))


def soft_sort_vjp(g, x):
    p, order = soft_sort(x), np.argsort(x)
    slopes = p * (np.sum(g * p, axis=1, keepdims=True) - g) * np.sign(x[order][:, None] - x)
    return scattered(x, order, slopes.sum(axis=1)) - slopes.sum(axis=0)


def distances(x):
    return np.sqrt(np.sum((x[:, None] - x[None]) ** 2, axis=-1))


def distances_vjp(g, x):
    d = distances(x)
    weights = np.where(d > 0, (g + g.T) / np.where(d > 0, d, 1), 0)
    return np.sum(weights[..., None] * (x[:, None] - x[None]), axis=1)


def logistic_map(x):
    slope = np.ones_like(x)
    for _ in range(12):
        x, slope = 3.9 * x * (1 - x), slope * 3.9 * (1 - 2 * x)
    return x, slope


def by_loop(self, x):
    return jax.lax.while_loop(lambda s: s[0] < 1, lambda s: (1, jax.numpy.sin(s[1])), (0, x))[1]


def decaying_sum(dtype):
    """The last value of a filter that forgets fast, with a rule that goes through an FFT."""
    kernel = 0.3 ** np.arange(40)

    def by_fft(g, x):
        return np.fft.irfft(np.fft.rfft((g * kernel).astype(dtype)))

    return make("(n)->()", lambda x: x @ kernel, by_fft, checks=DOUBLE, examples=normal((40,)))


def tails(f, vjp):
    """An op whose examples reach from where it is steep to where it has long levelled off."""
    return make(
        "(n)->(n)",
        f,
        vjp,
        checks=co.Checks(dtypes=FLOAT64, order=1),
        examples=lambda self, rng: [np.r_[rng.normal(size=4), rng.uniform(-40, 40, 8)]],
    )


class Applied(co.UserFunction):
    function: object = np.sin
    slope: object = np.cos
    signature = "()->()"

    def forward(self, ctx, x):
        return self.function(x)

    def backward(self, ctx, g):
        return g * self.slope(ctx.inputs[0])


class Memoized(co.UserFunction):
    """A cache that is keyed properly is no shared state."""

    signature = "(n)->()"
    weights = {}

    def forward(self, ctx, x):
        ctx.state = {}
        return np.sin(x) @ self.weights.setdefault(len(x), np.hanning(len(x) + 2)[1:-1]).astype(
            x.dtype
        )

    def backward(self, ctx, g):
        slope = ctx.state.setdefault("slope", np.cos(ctx.inputs[0]))
        return g * slope * self.weights[len(slope)]


class OffsetInOutput(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx, x):
        return 1e4 + np.tanh(x)

    def backward(self, ctx, g):
        return g * (1 - (ctx.outputs[0] - 1e4) ** 2)


AWKWARD = {
    # Kinks, ties and jumps.
    "relu": unary(lambda x: np.maximum(x, 0), lambda x: x > 0),
    "relu with slope 1 at 0": unary(lambda x: np.maximum(x, 0), lambda x: x >= 0),
    "abs": unary(np.abs, np.sign),
    "hardtanh": unary(lambda x: np.clip(x, -1, 1), lambda x: abs(x) < 1),
    "huber": unary(
        lambda x: np.where(abs(x) < 1, x * x / 2, abs(x) - 0.5), lambda x: np.clip(x, -1, 1)
    ),
    "floor": unary(np.floor, np.zeros_like),
    "fine quantizer": unary(lambda x: np.round(x, 3), np.zeros_like),
    "sign": unary(np.sign, np.zeros_like),
    "sawtooth": unary(lambda x: x % 0.1, np.ones_like),
    "dense kinks": unary(
        lambda x: abs(np.sin(300 * x)), lambda x: 300 * np.sign(np.sin(300 * x)) * np.cos(300 * x)
    ),
    "max, first of ties": make("(n)->()", np.max, lambda g, x: assigned(x, np.argmax(x), g)),
    "max, shared ties": make(
        "(n)->()", np.max, lambda g, x: g * (x == x.max()) / np.sum(x == x.max())
    ),
    "max of abs": make(
        "(n)->()",
        lambda x: abs(x).max(),
        lambda g, x: assigned(x, np.argmax(abs(x)), g) * np.sign(x),
    ),
    "maximum": make(
        BINARY, lambda x, y: np.maximum(x, y), lambda g, x, y: (g * (x >= y), g * (x < y))
    ),
    "median of three inputs": make(
        "(),(),()->()",
        lambda x, y, z: np.sort(np.broadcast_arrays(x, y, z), axis=0)[1],
        lambda g, *xs: tuple(
            g * (np.argsort(np.broadcast_arrays(*xs), 0)[1] == k) for k in range(3)
        ),
    ),
    "sort": make("(n)->(n)", np.sort, lambda g, x: assigned(x, np.argsort(x), g)),
    "median": make(
        "(n)->()",
        lambda x: np.sort(x)[len(x) // 2],
        lambda g, x: assigned(x, np.argsort(x)[len(x) // 2], g),
    ),
    "total variation": make(
        "(n)->()",
        lambda x: np.sum(abs(np.diff(x))),
        lambda g, x: -g * np.diff(np.sign(np.diff(np.asarray(x))), prepend=0, append=0),
    ),
    "soft sort": make("(n)->(n,n)", soft_sort, soft_sort_vjp),
    "simplex projection": make("(n)->(n)", simplex, simplex_vjp),
    "pairwise distances": make("(n,d)->(n,n)", distances, distances_vjp, checks=co.Checks(order=1)),
    # Singularities.
    "norm": make(
        "(n)->()", lambda x: np.linalg.norm(x), lambda g, x: g * x / nonzero(np.linalg.norm(x))
    ),
    "std": make(
        "(n)->()", lambda x: x.std(), lambda g, x: g * (x - x.mean()) / len(x) / nonzero(x.std())
    ),
    "cube root": unary(np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2)),
    "root of abs": unary(lambda x: np.sqrt(abs(x)), lambda x: np.sign(x) / 2 / np.sqrt(abs(x))),
    "entropy": unary(lambda x: scipy.special.xlogy(x, abs(x)), lambda x: np.log(abs(x)) + 1),
    "log without a domain": unary(np.log, np.reciprocal),
    "sqrt without a domain": unary(np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "tan": unary(np.tan, lambda x: 1 / np.cos(x) ** 2),
    "arctan2": make(
        BINARY,
        lambda x, y: np.arctan2(x, y),
        lambda g, x, y: (g * y / (x * x + y * y), -g * x / (x * x + y * y)),
    ),
    "gammaln": unary(scipy.special.gammaln, scipy.special.digamma),
    "arctanh": unary(np.arctanh, lambda x: 1 / (1 - x * x), checks=within(x=interval(-1, 1))),
    "clipped near both ends": clipped_log(1e-7, 1 - 1e-3, masked=True),
    "cancels near an end": unary(
        lambda x: (1 - np.cos(x)) / x**2,
        lambda x: np.sin(x) / x**2 - 2 * (1 - np.cos(x)) / x**3,
        checks=co.Checks({"x": interval(0, 3)}, FLOAT64),
    ),
    "rule that cancels near an end": unary(
        lambda x: np.log(np.sinc(x / np.pi)),
        lambda x: (x * np.cos(x) - np.sin(x)) / (x * np.sin(x)),
        checks=within(x=interval(0, 3)),
    ),
    "tiny guard": unary(np.log, lambda x: 1 / (x + 1e-12), checks=within(x=positive)),
    "narrow interval": unary(np.log, np.reciprocal, checks=within(x=interval(1e-9, 1e-8))),
    "power": make(
        BINARY,
        lambda x, y: x**y,
        lambda g, x, y: (g * y * x ** (y - 1), g * x**y * np.log(x)),
        checks=within(x=positive),
    ),
    "masked with -inf": unary(lambda x: np.where(x > 0, x, -np.inf), lambda x: x > 0),
    # Rounding.
    "float32 inside": unary(single(np.sin), single(np.cos)),
    "float32 inside, saturating": unary(single(np.tanh), single(lambda x: 1 - np.tanh(x) ** 2)),
    "float32 in one term": unary(lambda x: x + single(np.tanh)(x), lambda x: 2 - np.tanh(x) ** 2),
    "float32 inside softmax": make(
        "(n)->(n)",
        single(softmax),
        lambda g, x: single(softmax)(x) * (g - g @ single(softmax)(x)),
    ),
    "float32 cotangents": sine(lambda g, x: g.astype(np.float32) * np.cos(x)),
    "float32 alone": unary(np.sin, np.cos, checks=co.Checks(dtypes=("float32",))),
    "float32 alone, coupled": make(
        "(n)->(n)",
        opaque(softmax),
        lambda g, x: softmax(x) * (g - g @ softmax(x)),
        checks=co.Checks(dtypes=("float32",)),
    ),
    "float16": unary(
        np.tanh, lambda x: 1 - np.tanh(x) ** 2, checks=co.Checks(dtypes=("float16", "float64"))
    ),
    "offset": unary(lambda x: 1e8 + np.sin(x), np.cos),
    "offset that JAX must judge": unary(lambda x: 1e15 + np.sin(x), np.cos),
    "hidden offset": unary(lambda x: np.sin(x) + 1e7 - 1e7, np.cos),
    "offset in the output": OffsetInOutput,
    "tiny": unary(lambda x: 1e-20 * np.sin(x), lambda x: 1e-20 * np.cos(x)),
    "huge": unary(lambda x: 1e20 * np.sin(x), lambda x: 1e20 * np.cos(x)),
    "oscillating": unary(lambda x: np.sin(1e4 * x), lambda x: 1e4 * np.cos(1e4 * x)),
    "chirp": unary(lambda x: np.sin(50 * x * x), lambda x: 100 * x * np.cos(50 * x * x)),
    "steep": unary(lambda x: np.tanh(1e3 * x), lambda x: 1e3 * (1 - np.tanh(1e3 * x) ** 2)),
    "chaotic": unary(
        lambda x: logistic_map(x)[0], lambda x: logistic_map(x)[1], checks=within(x=interval(0, 1))
    ),
    "naive softplus": unary(lambda x: np.log(1 + np.exp(x)), scipy.special.expit),
    "thresholded softplus": unary(
        lambda x: np.where(x > 20, x, np.log1p(np.exp(np.minimum(x, 20)))), sigmoid
    ),
    "one minus cosine": unary(lambda x: 1 - np.cos(x), np.sin),
    "gaussian": unary(lambda x: np.exp(-x * x), lambda x: -2 * x * np.exp(-x * x)),
    "constant but for rounding": unary(lambda x: np.sin(x) ** 2 + np.cos(x) ** 2, np.zeros_like),
    "gradient that is only rounding": make(
        "(n)->()",
        lambda x: softmax(x).sum(),
        lambda g, x: softmax(x) * (g - np.sum(g * softmax(x))),
    ),
    "standardized": make("(n)->(n)", standardized, standardized_vjp),
    "logsumexp": make("(n)->()", lambda x: scipy.special.logsumexp(x), lambda g, x: g * softmax(x)),
    # Elements of very different sizes.
    "mixed units": arrhenius(1),
    "minute units": in_units([1e-19, 1e-9, 1, 1e13], 1),
    "residues beside a kink": make(
        "(n)->()",
        lambda x: np.sort(x)[1] + x[-1],
        lambda g, x: g * (assigned(x, np.argsort(x)[1], 1) + assigned(x, -1, 1)),
        examples=lambda self, rng: [np.array([1e-17, 2e-17, 3e-17, last]) for last in (1e-9, 5)],
    ),
    "faint element": weighted(1),
    "faint elements through an FFT": decaying_sum(np.float64),
    "faint elements through an FFT in float32": decaying_sum(np.float32),
    "tails of a sigmoid": tails(
        scipy.special.expit, lambda g, x: g * (1 - np.tanh(x / 2) ** 2) / 4
    ),
    "tails in float32": tails(np.tanh, lambda g, x: g * single(lambda x: 1 - np.tanh(x) ** 2)(x)),
    "tails cut off": tails(
        lambda x: np.logaddexp(0, x), lambda g, x: g * (x > -20) * scipy.special.expit(x)
    ),
    "tails of a softmax": tails(softmax, lambda g, x: softmax(x) * (g - g @ softmax(x))),
    # Solvers.
    "bisection": implicit(bisection(1e-10), lambda y: 1 / (3 * y * y + 1)),
    "coarse bisection": implicit(
        bisection(1e-4), lambda y: 1 / (3 * y * y + 1), checks=co.Checks(rtol=1e-3)
    ),
    "fixed point": implicit(fixed_point(1e-9), lambda y: 1 / (1 - np.cos(y) / 2)),
    "coarse fixed point": implicit(
        fixed_point(1e-4), lambda y: 1 / (1 - np.cos(y) / 2), checks=co.Checks(rtol=1e-3)
    ),
    "ode": make(
        "(2)->(2)",
        pendulum,
        pendulum_vjp,
        checks=co.Checks({"x": interval(-2, 2)}, FLOAT64, rtol=1e-3),
    ),
    "ode without a domain": make(
        "(2)->(2)", pendulum, pendulum_vjp, checks=co.Checks(dtypes=FLOAT64, rtol=1e-3)
    ),
    "conjugate gradients": make(
        "(n)->(n)",
        conjugate_gradients,
        lambda g, x: conjugate_gradients(g),
        checks=co.Checks(dtypes=FLOAT64, rtol=1e-5),
    ),
    # Matrices.
    "cholesky": make(
        "(n,n)->(n,n)", np.linalg.cholesky, cholesky_vjp, checks=within(x=positive_definite)
    ),
    "eigenvalues": make("(n,n)->(n)", np.linalg.eigvalsh, eigh_vjp, checks=within(x=symmetric)),
    "hermitian eigenvalues": make(
        "(n,n)->(n)",
        np.linalg.eigvalsh,
        eigh_vjp,
        checks=co.Checks({"x": symmetric}, COMPLEX.dtypes),
        infer_outputs=lambda self, x: co.Spec(x.shape[:-1], np.finfo(x.dtype).dtype),
    ),
    "nuclear norm": make("(m,n)->()", lambda x: np.linalg.norm(x, "nuc"), nuclear_vjp),
    "solve": make(
        "(n,n),(n)->(n)", lambda x, y: np.linalg.solve(x, y), solve_vjp, checks=within(x=invertible)
    ),
    "solve without a domain": make("(n,n),(n)->(n)", lambda x, y: np.linalg.solve(x, y), solve_vjp),
    "matrix exponential": make(
        "(n,n)->(n,n)",
        lambda x: scipy.linalg.expm(x),
        lambda g, x: scipy.linalg.expm_frechet(x.T, g, compute_expm=False),
    ),
    "complex log": unary(np.log, lambda x: np.conjugate(1 / x), checks=COMPLEX),
    "complex modulus": unary(
        np.abs,
        np.sign,
        checks=COMPLEX,
        infer_outputs=lambda self, x: co.Spec(x.shape, np.finfo(x.dtype).dtype),
    ),
    # Integers, masks and sizes.
    "gather": make(
        "(n),(k)->(k)",
        lambda x, y: x[y],
        lambda g, x, y: (scattered(x, y, g), None),
        checks=within(y=index("n")),
    ),
    "seeded dropout": make(
        "(n),()->(n),(n)",
        lambda x, y: (x * dropout_mask(x, y), dropout_mask(x, y)),
        lambda g, _, x, y: (g * dropout_mask(x, y), None),
        checks=within(y=integers(0, 2**32)),
        infer_outputs=lambda self, x, y: tuple(
            co.Spec((*np.broadcast_shapes(x.shape[:-1], y.shape), x.shape[-1]), dtype)
            for dtype in (x.dtype, bool)
        ),
    ),
    "positive elements": make("(n)->(k)", lambda x: x[x > 0], lambda g, x: assigned(x, x > 0, g)),
    "argmax": make(
        "(n)->()", np.argmax, None, infer_outputs=lambda self, x: co.Spec(x.shape[:-1], np.intp)
    ),
    "nondifferentiable input": make(
        BINARY, lambda x, y: x * y, lambda g, x, y: (g * y, None), nondifferentiable=("y",)
    ),
    "unused input": make(BINARY, lambda x, y: x + 0 * y, lambda g, x, y: (g, None)),
    "refuses short axes": make(
        "(n)->()", lambda x: x[1] * x[0], lambda g, x: g * assigned(x, [0, 1], x[[1, 0]])
    ),
    # The rest of the contract.
    "identity": make("()->()", lambda x: x, lambda g, x: g),
    "examples alone": make(None, np.sin, lambda g, x: g * np.cos(x), examples=normal((2, 3))),
    "unbatched examples whose weights sum to one": make(
        "(n),(n)->()",
        lambda x, y: -np.sum(y * np.log(softmax(x)), axis=-1),
        lambda g, x, y: (g[..., None] * (softmax(x) - y), None),
        vectorized=True,
        nondifferentiable=("y",),
        examples=lambda self, rng: [(rng.normal(size=4), rng.dirichlet(np.ones(4)))],
    ),
    "copies": make("()->()", lambda x: np.sin(unstrided(x)), in_place, copy_arguments=True),
    "callable attributes": Applied,
    "memoized": Memoized,
    "straight through": unary(
        np.round,
        np.ones_like,
        checks=co.Checks(surrogate=True),
        reference=lambda self, x: x + jax.lax.stop_gradient(x.round() - x),
    ),
    "JAX is wrong at zero": unary(
        np.sin, np.cos, reference=lambda self, x: jax.numpy.where(x == 0, 0, jax.numpy.sin(x))
    ),
    "JAX cannot differentiate": unary(np.sin, np.cos, reference=by_loop),
    "JAX has no gradient": unary(
        np.sin,
        np.cos,
        reference=lambda self, x: jax.lax.stop_gradient(jax.numpy.sin(x)),
    ),
    "jvp with another choice at the kink": unary(
        np.abs, np.sign, jvp=lambda self, ctx, t: np.where(ctx.inputs[0] < 0, -t, t)
    ),
}
