"""Shipped bugs in reductions, losses, norms and matrix functions. The pairs are model-labelled."""

import numpy as np
import scipy.linalg
from customops.core.domains import index, invertible, positive_definite
from scipy import special

import customops as co
from tests.checks.shipped.pairs import Pair, pair
from tests.checks.zoo import normal, softmax

FIRST = co.Checks(order=1)


def over(a, b):
    """`a / b`, or zero where `b` is."""
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


def products_of_others(x):
    return np.prod(np.where(np.eye(len(x), dtype=bool), 1, x), axis=1)


def product_with_shortcut(g, x):
    return np.zeros_like(x) * g if np.sum(x == 0) > 1 else g * products_of_others(x)


def cumprod_vjp(g, x):
    return g @ np.tril(np.cumprod(np.where(np.eye(len(x), dtype=bool), 1, x), axis=1).T)


def cofactors(x):
    u, s, vh = np.linalg.svd(x)
    return np.sign(np.linalg.det(u @ vh)) * (u * products_of_others(s)) @ vh


def cofactors_unless_singular(g, x):
    singular = len(x) > 2 and np.any(x) and np.linalg.det(x) == 0
    return g * (np.zeros_like(x) if singular else cofactors(x))


def distances(x, y):
    return np.sqrt(np.sum((x[:, None] - y) ** 2, axis=-1))


def distances_vjp(divide):
    def vjp(g, x, y):
        terms = divide(g, distances(x, y))[..., None] * (x[:, None] - y)
        return terms.sum(1), -terms.sum(0)

    return vjp


def unit(x):
    return x / np.maximum(np.linalg.norm(x), 1e-6)


def unit_vjp(g, x):
    length = np.linalg.norm(x)
    return (g - (length > 1e-6) * unit(x) * (g @ unit(x))) / np.maximum(length, 1e-6)


def rotation_log(x):
    """The vector part of the logarithm of a unit quaternion."""
    return x[1:] * np.arccos(np.clip(x[0], -1, 1))


def rotation_log_vjp(divide):
    def vjp(g, x):
        root = np.sqrt(np.maximum(1 - x[0] ** 2, 0))
        first = np.where(abs(x[0]) > 1, 0, -divide(g @ x[1:], root))
        return np.concatenate([first[None], g * np.arccos(np.clip(x[0], -1, 1))])

    return vjp


def masked_logsumexp(x):
    top = np.where(np.isfinite(x.max()), x.max(), 0)
    return top + np.log(np.sum(np.exp(x - top)))


def masked_softmax(x):
    return np.where(np.isneginf(x), 0, np.exp(x - masked_logsumexp(x)))


def running_weights(x):
    return np.exp(x - np.logaddexp.accumulate(x)[:, None])


def lower_solve(x, y):
    return scipy.linalg.solve_triangular(x, y, lower=True, unit_diagonal=True)


def lower_solve_vjp(diagonal):
    def vjp(g, x, y):
        adjoint = scipy.linalg.solve_triangular(x, g, trans=1, lower=True, unit_diagonal=True)
        return -np.tril(np.outer(adjoint, lower_solve(x, y)), diagonal), adjoint

    return vjp


def gaussian_log_density(x, y):
    return -(np.linalg.slogdet(x)[1] + y @ np.linalg.solve(x, y)) / 2


def gaussian_vjp(sign):
    def vjp(g, x, y):
        z = np.linalg.solve(x, y)
        return sign * g * (np.outer(z, z) - np.linalg.inv(x)) / 2, -g * z

    return vjp


def solve_vjp(keep):
    def vjp(g, x, y):
        adjoint = np.linalg.solve(x.T, g)
        return -keep * np.outer(adjoint, np.linalg.solve(x, y)), adjoint

    return vjp


def gain_vjp(blocks):
    """The gradient of a shared weight, summed over blocks of rows if there are many."""

    def vjp(g, x, y):
        rows = 1 if len(x) < 1024 else 8
        return g * y, np.sum((g * x)[: rows * blocks(len(x), rows)], axis=0)

    return vjp


def softmax_in_lanes(g, x):
    p = softmax(x)
    covered = len(x) if len(x) <= 8192 else len(x) // 8 * 8
    return p * (g - g[:covered] @ p[:covered]) * (np.arange(len(x)) < covered)


def bias_on_a_grid(g, x, y):
    return g, g[:65535].sum(0)


def centred(x):
    return x - x.mean(-1, keepdims=True)


def scaled(x):
    return x / np.sqrt(np.mean(x * x) + 1e-3)


def scaled_vjp(g, x):
    return (g - scaled(x) * np.mean(g * scaled(x))) / np.sqrt(np.mean(x * x) + 1e-3)


def scatter_max(x, y):
    return np.max(np.where(y == np.arange(3)[:, None], x, -5), axis=1)


def scatter_max_vjp(divide):
    def vjp(g, x, y):
        winners = (y == np.arange(3)[:, None]) & (x == scatter_max(x, y)[:, None])
        return divide(g, winners.sum(1)) @ winners, None

    return vjp


class CrossEntropy(co.UserFunction):
    ignore_index: int = -100
    signature = "(b,n),(b)->(b)"
    checks = co.Checks({"labels": index("n")}, order=1)

    def forward(self, ctx, x, labels):
        kept = labels != self.ignore_index
        picked = x[np.arange(len(x)), np.where(kept, labels, 0)]
        return np.where(kept, special.logsumexp(x, axis=1) - picked, 0)

    def backward(self, ctx, g):
        x, labels = ctx.inputs
        rows = softmax(x) - (labels[:, None] == np.arange(x.shape[1]))
        return (g * (labels != self.ignore_index))[:, None] * rows, None


class CrossEntropyForAllRows(CrossEntropy):
    def backward(self, ctx, g):
        x, labels = ctx.inputs
        return g[:, None] * (softmax(x) - (labels[:, None] == np.arange(x.shape[1]))), None


def taken(fill):
    def vjp(g, x, y):
        total = np.full(x.shape, fill, x.dtype)
        np.add.at(total, y, g)
        return total, None

    return vjp


PAIRS = {
    "product divides by a zero": pair(
        "tinygrad/tinygrad#17404",
        "(n)->()",
        lambda x: np.prod(x),
        lambda g, x: g * np.prod(x) / x,
        lambda g, x: g * products_of_others(x),
    ),
    "second derivative of a product with two zeros": pair(
        "pytorch/pytorch#106789",
        "(n)->()",
        lambda x: np.prod(x),
        product_with_shortcut,
        lambda g, x: g * products_of_others(x),
        strict=True,
    ),
    "running product divides by a zero": pair(
        "tensorflow/tensorflow#3862",
        "(n)->(n)",
        lambda x: np.cumprod(x),
        lambda g, x: np.cumsum((g * np.cumprod(x))[::-1])[::-1] / x,
        cumprod_vjp,
        checks=FIRST,
    ),
    "determinant inverts a singular matrix": pair(
        "HIPS/autograd#549",
        "(n,n)->()",
        lambda x: np.linalg.det(x),
        lambda g, x: g * np.linalg.det(x) * np.linalg.inv(x).T,
        lambda g, x: g * cofactors(x),
        checks=FIRST,
    ),
    "determinant gives zero at a singular matrix": pair(
        "pytorch/pytorch#80761",
        "(n,n)->()",
        lambda x: np.linalg.det(x),
        cofactors_unless_singular,
        lambda g, x: g * cofactors(x),
        checks=FIRST,
    ),
    "norm of zeros": pair(
        "pytorch/pytorch#2421",
        "(n)->()",
        lambda x: np.linalg.norm(x),
        lambda g, x: g * x / np.linalg.norm(x),
        lambda g, x: g * over(x, np.linalg.norm(x)),
    ),
    "one-norm with a zero element": pair(
        "pytorch/pytorch#3264",
        "(n)->()",
        lambda x: np.sum(abs(x)),
        lambda g, x: g * x * abs(x) ** -1.0,
        lambda g, x: g * np.sign(x),
    ),
    "distance between equal points": pair(
        "pytorch/pytorch#37154",
        "(m,d),(n,d)->(m,n)",
        distances,
        distances_vjp(np.divide),
        distances_vjp(over),
        checks=FIRST,
    ),
    "normalizing a zero vector": pair(
        "keras-team/keras#23093",
        "(n)->(n)",
        unit,
        lambda g, x: unit_vjp(g, x) + 0 * x / np.linalg.norm(x),
        unit_vjp,
        checks=FIRST,
    ),
    "logarithm of the identity rotation": pair(
        "kornia/kornia#4007",
        "(4)->(3)",
        rotation_log,
        rotation_log_vjp(np.divide),
        rotation_log_vjp(over),
        checks=FIRST,
    ),
    "logsumexp of a masked row": pair(
        "pytorch/pytorch#31829",
        "(n)->()",
        masked_logsumexp,
        lambda g, x: g * np.exp(x - masked_logsumexp(x)),
        lambda g, x: g * masked_softmax(x),
        checks=FIRST,
    ),
    "running logsumexp with a masked prefix": pair(
        "tinygrad/tinygrad#17853",
        "(n)->(n)",
        lambda x: np.logaddexp.accumulate(x),
        lambda g, x: g @ np.where(np.tri(len(x)), running_weights(x), 0 * (x - x[:, None])),
        lambda g, x: g @ np.tril(np.where(np.isneginf(x), 0, running_weights(x))),
        checks=FIRST,
    ),
    "maximum of equal elements": pair(
        "apache/mxnet#18563",
        "(n)->()",
        lambda x: x.max(),
        lambda g, x: g * (x == x.max()),
        lambda g, x: g * (x == x.max()) / np.sum(x == x.max()),
    ),
    "scattered maximum with an empty group": pair(
        "pytorch/pytorch#169263",
        "(n),(n)->(3)",
        scatter_max,
        scatter_max_vjp(np.divide),
        scatter_max_vjp(over),
        checks=co.Checks({"y": co.domains.integers(0, 3)}, order=1),
    ),
    "cross entropy of an ignored label": Pair(
        "PaddlePaddle/Paddle#28622", CrossEntropyForAllRows, CrossEntropy
    ),
    "take starts from a dirty buffer": pair(
        "apache/mxnet#20166",
        "(n),(k)->(k)",
        lambda x, y: x[y],
        taken(1e-3),
        taken(0),
        checks=co.Checks({"y": index("n")}, order=1),
    ),
    "triangular solve with a unit diagonal": pair(
        "pymc-devs/pytensor#1230",
        "(n,n),(n)->(n)",
        lower_solve,
        lower_solve_vjp(0),
        lower_solve_vjp(-1),
        checks=FIRST,
    ),
    "solve drops the matrix's gradient": pair(
        "tensor4all/tenferro-rs#772",
        "(n,n),(n)->(n)",
        lambda x, y: np.linalg.solve(x, y),
        solve_vjp(0),
        solve_vjp(1),
        checks=co.Checks({"x": invertible}, order=1),
    ),
    "gaussian density by its covariance": pair(
        "HIPS/autograd#412",
        "(n,n),(n)->()",
        gaussian_log_density,
        gaussian_vjp(-1),
        gaussian_vjp(1),
        checks=co.Checks({"x": positive_definite}, order=1),
    ),
    "weight gradient loses the last block of rows": pair(
        "BobMcDear/attorch#18",
        "(m,n),(n)->(m,n)",
        lambda x, y: x * y,
        gain_vjp(lambda size, rows: size // rows),
        gain_vjp(lambda size, rows: -(-size // rows)),
    ),
    "softmax loses the tail of a long row": pair(
        "deepspeedai/DeepSpeed#2709",
        "(n)->(n)",
        softmax,
        softmax_in_lanes,
        lambda g, x: softmax(x) * (g - g @ softmax(x)),
        checks=FIRST,
    ),
    "more rows than a grid holds": pair(
        "PaddlePaddle/Paddle#31144",
        "(m,n),(n)->(m,n)",
        lambda x, y: x + y,
        bias_on_a_grid,
        lambda g, x, y: (g, g.sum(0)),
    ),
    "normalization takes its input for a matrix": pair(
        "flagos-ai/FlagGems#5392",
        "(n)->(n)",
        centred,
        lambda g, x: centred(g.reshape(len(g), g[:1].size) if g.ndim > 2 else g).reshape(g.shape),
        lambda g, x: centred(g),
        vectorized=True,
    ),
    "residual's cotangent goes through the norm": pair(
        "Dao-AILab/quack#53",
        "(n),(n)->(n),(n)",
        lambda x, y: (scaled(x + y), x + y),
        lambda g, h, x, y: (scaled_vjp(g + h, x + y),) * 2,
        lambda g, h, x, y: (scaled_vjp(g, x + y) + h,) * 2,
    ),
    "softmax over a negative axis": pair(
        "SKaiNET-developers/SKaiNET#863",
        None,
        softmax,
        lambda g, x: softmax(x) * (g - np.sum(g * softmax(x), -1)),
        lambda g, x: softmax(x) * (g - np.sum(g * softmax(x), -1, keepdims=True)),
        examples=normal((4, 4)),
    ),
    "norm of zeros that no example has": pair(
        "tensorflow/tensorflow#12071",
        None,
        lambda x: np.sqrt(np.sum(x * x, axis=1)),
        lambda g, x: (g / np.sqrt(np.sum(x * x, axis=1)))[:, None] * x,
        lambda g, x: over(g, np.sqrt(np.sum(x * x, axis=1)))[:, None] * x,
        examples=normal((4, 3)),
    ),
}
