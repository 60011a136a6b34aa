"""Rules as textbooks give them. They are right, though guided inputs lead them to their limits."""

import numpy as np
import scipy.linalg
from scipy import special

import customops as co
from customops.core.op.domains import index, interval, positive, positive_definite
from tests.checks.shipped.arrays import over
from tests.checks.shipped.elementwise import nonzero, opposite
from tests.checks.shipped.pairs import BINARY
from tests.checks.zoo import make, normal, scattered, softmax, unary, within

expit = special.expit


def gelu_parts(x):
    return np.tanh(0.7978845608 * (x + 0.044715 * x**3)), 0.7978845608 * (1 + 0.134145 * x**2)


def cosine(x, y):
    return over(x @ y, np.linalg.norm(x) * np.linalg.norm(y))


def cosine_vjp(g, x, y):
    lengths = np.linalg.norm(x) * np.linalg.norm(y)
    return tuple(
        g * (over(b, lengths) - cosine(x, y) * over(a, a @ a)) for a, b in [(x, y), (y, x)]
    )


def attention_vjp(g, x, y, z):
    p = softmax(x @ y.T)
    scores = p * (g @ z.T - np.sum(g @ z.T * p, -1, keepdims=True))
    return scores @ y, scores.T @ x, p.T @ g


def kernel(x, y):
    return np.exp(-np.sum((x[:, None] - y) ** 2, -1) / 2)


def kernel_vjp(g, x, y):
    terms = (g * kernel(x, y))[..., None] * (x[:, None] - y)
    return -terms.sum(1), terms.sum(0)


def clipped_norm_vjp(g, x):
    n = np.linalg.norm(x)
    return g if n <= 2 else 2 * (g - x * (g @ x) / n**2) / n


def triplet(x, y, z):
    return np.maximum(np.sum((x - y) ** 2) - np.sum((x - z) ** 2) + 1, 0)


def triplet_vjp(g, x, y, z):
    g = 2 * g * (triplet(x, y, z) > 0)
    return g * (z - y), g * (y - x), g * (x - z)


def exprel_slope(x):
    series = 0.5 + x / 3 + x * x / 8 + x**3 / 30
    return np.where(abs(x) < 1e-2, series, (np.exp(x) - special.exprel(x)) / nonzero(x))


def in_blocks(x):
    return np.concatenate([np.sin(x[k : k + 128]) for k in range(0, len(x), 128)])


def running_average(x):
    y = np.array(x)
    for k in range(1, len(y)):
        y[k] = 0.9 * y[k - 1] + x[k]
    return y


def newton_root(x):
    y = np.maximum(np.asarray(x), 1)
    while np.any(abs(y * y - x) > 4 * np.finfo(y.dtype).eps * x):
        y = (y + x / y) / 2
    return y


def interpolation_vjp(g, x, y):
    right = np.clip(np.searchsorted(x, 0.3), 1, len(x) - 1)
    width, left = x[right] - x[right - 1], right - 1
    t, slope = (0.3 - x[left]) / width, (y[right] - y[left]) / width
    weights = np.zeros_like(x)
    weights[[left, right]] = g * (1 - t), g * t
    return -slope * weights, weights


def matrix_root_vjp(g, x):
    root = scipy.linalg.sqrtm(x)
    return scipy.linalg.solve_sylvester(root.T, root.T, g)


KNOTS, HEIGHTS = np.array([-3, -1, 0.25, 2.0]), np.array([1, 0.5, 2, -1.0])


class Huber(co.UserFunction):
    delta: float = 1.0
    signature = "()->()"

    def forward(self, ctx, x):
        return np.where(abs(x) < self.delta, x * x / 2, self.delta * (abs(x) - self.delta / 2))

    def backward(self, ctx, g):
        return g * np.clip(ctx.inputs[0], -self.delta, self.delta)


class Softplus(co.UserFunction):
    beta: float = 2.0
    threshold: float = 20.0
    signature = "()->()"

    def forward(self, ctx, x):
        z = self.beta * x
        return np.where(z > self.threshold, x, np.log1p(np.exp(np.minimum(z, 80))) / self.beta)

    def backward(self, ctx, g):
        return g * expit(self.beta * ctx.inputs[0])


class Embedding(co.UserFunction):
    axis: int = -1
    signature = "(n),(k)->(k)"
    checks = within(ids=index("n"))

    def forward(self, ctx, x, ids):
        return np.take(x, ids, self.axis)

    def backward(self, ctx, g):
        x, ids = ctx.inputs
        return g @ (ids[:, None] == np.arange(len(x))), None


RIGHT = {
    "gelu": unary(
        lambda x: x * (1 + gelu_parts(x)[0]) / 2,
        lambda x: (1 + gelu_parts(x)[0] + x * (1 - gelu_parts(x)[0] ** 2) * gelu_parts(x)[1]) / 2,
    ),
    "swish from its output": unary(
        lambda x: x * expit(x), lambda x: x * expit(x) + expit(x) * (1 - x * expit(x))
    ),
    "hardswish": unary(
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        lambda x: np.where(x < -3, 0, np.where(x <= 3, x / 3 + 0.5, 1)),
    ),
    "snake": unary(lambda x: x + np.sin(x) ** 2, lambda x: 1 + np.sin(2 * x)),
    "softsign": unary(lambda x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) ** 2),
    "shrinkage": unary(lambda x: np.where(abs(x) > 0.5, x, 0), lambda x: abs(x) > 0.5),
    "cauchy loss": unary(lambda x: np.log1p(x * x), lambda x: 2 * x / (1 + x * x)),
    "sinc": unary(lambda x: np.sinc(x), lambda x: (np.cos(np.pi * x) - np.sinc(x)) / nonzero(x)),
    "exprel": unary(lambda x: special.exprel(x), exprel_slope),
    "table": unary(
        lambda x: np.interp(x, KNOTS, HEIGHTS).astype(x.dtype),
        lambda x: np.r_[0, np.diff(HEIGHTS) / np.diff(KNOTS), 0][np.searchsorted(KNOTS, x)],
    ),
    "planck": unary(
        lambda x: x**3 / np.expm1(x),
        lambda x: x * x / np.expm1(x) * (3 + x / np.expm1(-x)),
        checks=within(x=positive),
    ),
    "lennard-jones": unary(
        lambda x: x**-12 - x**-6, lambda x: 6 * x**-7 - 12 * x**-13, checks=within(x=positive)
    ),
    "arcsine": unary(
        lambda x: np.arcsin(x), lambda x: (1 - x * x) ** -0.5, checks=within(x=interval(-1, 1))
    ),
    "entropy": unary(
        lambda x: special.entr(x), lambda x: -np.log(x) - 1, checks=within(x=positive)
    ),
    "rectifier of probabilities": unary(
        lambda x: np.clip(x, 0, 1), lambda x: (x > 0) & (x < 1), checks=within(x=interval(0, 1))
    ),
    "root by iteration": unary(newton_root, lambda x: 0.5 / np.sqrt(x), checks=within(x=positive)),
    "huber": Huber,
    "softplus": Softplus,
    "quotient": make(BINARY, lambda x, y: x / y, lambda g, x, y: (g / y, -g * x / y**2)),
    "hypotenuse": make(
        BINARY,
        lambda x, y: np.hypot(x, y),
        lambda g, x, y: (g * over(x, np.hypot(x, y)), g * over(y, np.hypot(x, y))),
    ),
    "logaddexp": make(
        BINARY,
        lambda x, y: np.logaddexp(x, y),
        lambda g, x, y: (g * np.exp(x - np.logaddexp(x, y)), g * np.exp(y - np.logaddexp(x, y))),
    ),
    "saturating rate": make(
        "(),(),()->()",
        lambda x, y, z: x * y / (z + y),
        lambda g, x, y, z: (g * y / (z + y), g * x * z / (z + y) ** 2, -g * x * y / (z + y) ** 2),
        checks=within(y=positive, z=positive),
    ),
    "clip between inputs": make(
        "(),(),()->()",
        lambda x, y, z: np.minimum(np.maximum(x, y), z),
        lambda g, x, y, z: (
            g * ((x >= y) & (x <= z)),
            g * ((x < y) & (y <= z)),
            g * (np.maximum(x, y) > z),
        ),
    ),
    "distance with a guard": make(
        BINARY,
        lambda x, y: abs(x - y),
        lambda g, x, y: opposite(g * (x - y) / np.maximum(abs(x - y), 1e-12)),
    ),
    "clipped log loss": make(
        BINARY,
        lambda x, y: -y * np.log(np.clip(x, 1e-12, 1 - 1e-7)),
        lambda g, x, y: (
            -g * np.where((x > 1e-12) & (x < 1 - 1e-7), y / x, 0),
            -g * np.log(np.clip(x, 1e-12, 1 - 1e-7)),
        ),
        checks=within(x=interval(0, 1), y=interval(0, 1)),
    ),
    "norm with a guard": make(
        "(n)->()", lambda x: np.linalg.norm(x), lambda g, x: g * x / (np.linalg.norm(x) + 1e-12)
    ),
    "norm that picks an axis at zero": make(
        "(n)->()",
        lambda x: np.linalg.norm(x),
        lambda g, x: g * (over(x, np.linalg.norm(x)) + (np.arange(len(x)) == 0) * (not x.any())),
        checks=co.Checks(order=1),
    ),
    "potential": make(
        "(3)->()", lambda x: 1 / np.linalg.norm(x), lambda g, x: -g * x / np.linalg.norm(x) ** 3
    ),
    "angle": make(
        "(2)->()",
        lambda x: np.arctan2(x[1], x[0]),
        lambda g, x: g * np.stack([-x[1], x[0]]) / (x @ x),
    ),
    "cosine": make("(n),(n)->()", cosine, cosine_vjp, checks=co.Checks(order=1)),
    "clipped norm": make(
        "(n)->(n)", lambda x: x * (2 / np.maximum(np.linalg.norm(x), 2)), clipped_norm_vjp
    ),
    "triplet": make("(n),(n),(n)->()", triplet, triplet_vjp),
    "log softmax": make(
        "(n)->(n)", lambda x: special.log_softmax(x), lambda g, x: g - softmax(x) * g.sum()
    ),
    "soft labels": make(
        "(n),(n)->()",
        lambda x, y: -y @ special.log_softmax(x),
        lambda g, x, y: (g * (softmax(x) * y.sum() - y), -g * special.log_softmax(x)),
    ),
    "attention": make(
        "(m,d),(n,d),(n,e)->(m,e)", lambda x, y, z: softmax(x @ y.T) @ z, attention_vjp
    ),
    "kernel": make("(m,d),(n,d)->(m,n)", kernel, kernel_vjp),
    "running maximum": make(
        "(n)->(n)",
        lambda x: np.maximum.accumulate(x),
        lambda g, x: scattered(
            x, np.maximum.accumulate(np.arange(len(x)) * (x == np.maximum.accumulate(x))), g
        ),
        checks=co.Checks(order=1),
    ),
    "spectral norm": make(
        "(m,n)->()",
        lambda x: np.linalg.norm(x, 2),
        lambda g, x: g * np.outer(np.linalg.svd(x)[0][:, 0], np.linalg.svd(x)[2][0]),
        checks=co.Checks(order=1),
    ),
    "singular values": make(
        "(n,n)->(n)",
        lambda x: np.linalg.svd(x)[1],
        lambda g, x: (np.linalg.svd(x)[0] * g) @ np.linalg.svd(x)[2],
        checks=co.Checks(order=1),
    ),
    "log determinant": make(
        "(n,n)->()", lambda x: np.linalg.slogdet(x)[1], lambda g, x: g * np.linalg.inv(x).T
    ),
    "matrix root": make(
        "(n,n)->(n,n)",
        lambda x: scipy.linalg.sqrtm(x),
        matrix_root_vjp,
        checks=co.Checks({"x": positive_definite}, ("float64",)),
    ),
    "blocks": make("(n)->(n)", in_blocks, lambda g, x: g * np.cos(x)),
    "recurrence": make("(n)->(n)", running_average, lambda g, x: running_average(g[::-1])[::-1]),
    "embedding": Embedding,
    "sorted knots": make(
        "(n),(n)->()",
        lambda x, y: np.interp(0.3, x, y).astype(x.dtype),
        interpolation_vjp,
        examples=lambda self, rng: [
            (np.linspace(-1, 1, 4) + rng.uniform(0, 0.1, 4), rng.normal(size=4))
        ],
    ),
    "series for small values": unary(
        lambda x: sum(x**k / special.factorial(k, True) for k in range(20)),
        np.exp,
        examples=lambda self, rng: [rng.uniform(-1, 1, 8)],
    ),
    "guarded logarithm of positive examples": unary(
        lambda x: np.log(np.maximum(x, 1e-30)),
        np.reciprocal,
        examples=lambda self, rng: [rng.uniform(0.5, 2, 8)],
    ),
    "pooling": make(
        None,
        lambda x: x.reshape(len(x), -1, 2).max(-1),
        lambda g, x: (
            g[..., None] * (x.reshape(len(x), -1, 2).argmax(-1)[..., None] == np.arange(2))
        ).reshape(x.shape),
        examples=normal((3, 4)),
    ),
}
