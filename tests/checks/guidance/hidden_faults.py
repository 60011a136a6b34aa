"""Wrong rules that random inputs do not expose, by the check that is meant to."""

import numpy as np
from scipy import special

import customops as co
from customops.core.op.domains import index, interval, positive, positive_definite
from tests.checks.shipped.arrays import over
from tests.checks.shipped.elementwise import nonzero, opposite
from tests.checks.shipped.pairs import BINARY
from tests.checks.zoo import make, normal, softmax, unary, within

BLOCK = 4096


def window(x):
    return 1 + 0.01 * ((x > 7.2) & (x < 7.3))


def whole_blocks(g):
    flat = np.array(g).ravel()
    if flat.size > BLOCK:
        flat[flat.size // BLOCK * BLOCK :] = 0
    return flat.reshape(g.shape)


def unit(x):
    return x / np.maximum(np.linalg.norm(x), 1e-8)


def transposed_solve(arrange, solve=np.linalg.solve):
    def vjp(g, x, y):
        adjoint = solve(x.T, g)
        return arrange(-np.outer(adjoint, solve(x, y))), adjoint

    checks = co.Checks({"x": positive_definite}, ("float64",), order=1)
    return make("(n,n),(n)->(n)", lambda x, y: solve(x, y), vjp, checks=checks)


def tempered_vjp(g, x, y):
    p = softmax(x / y)
    inner = p * (g - g @ p)
    return inner / y, -(inner @ x) / y**2


class Capped(co.UserFunction):
    cap: float = 37.5
    signature = "()->()"

    def forward(self, ctx, x):
        return np.minimum(np.asarray(x), self.cap)

    def backward(self, ctx, g):
        x = np.asarray(ctx.inputs[0])
        return g * ((x < self.cap) + 2 * (x == self.cap))


class Padded(co.UserFunction):
    padding: int = 11
    signature = "(n),(k)->(k)"
    checks = within(ids=index("n"))

    def forward(self, ctx, x, ids):
        return x[ids] * (ids != self.padding)

    def backward(self, ctx, g):
        x, ids = ctx.inputs
        return g @ (ids[:, None] == np.arange(len(x))), None


class Skipping(co.UserFunction):
    """Its labels are compared as Python ints, where nothing can watch."""

    absent: int = -100
    signature = "(n),()->()"
    checks = co.Checks({"label": index("n")}, order=1)

    def forward(self, ctx, x, label):
        return 0 * x[0] if int(label) == self.absent else special.logsumexp(x) - x[int(label)]

    def backward(self, ctx, g):
        x, label = ctx.inputs
        return g * (softmax(x) - (np.arange(len(x)) == label)), None


def by_short_index(g, x, places):
    return np.bincount(np.ravel(places).astype(np.uint16), np.ravel(g), len(x))


FAULTS = {
    "label that only forward expects": Skipping,
    "position of a maximum in 16 bits": make(
        "(n)->()", lambda x: x.max(), lambda g, x: by_short_index(g, x, np.argmax(x))
    ),
    "order of a sort in 16 bits": make(
        "(n)->(n)", lambda x: np.sort(x), lambda g, x: by_short_index(g, x, np.argsort(x))
    ),
    "certain prediction of a certain target": make(
        BINARY,
        lambda x, y: -special.xlogy(y, x) - special.xlog1py(1 - y, -x),
        lambda g, x, y: (g * (x - y) / (x * (1 - x)), None),
        nondifferentiable=("y",),
        checks=within(x=interval(0, 1), y=interval(0, 1)),
    ),
    "window": unary(np.sin, lambda x: np.cos(x) * window(x)),
    "window behind asarray": unary(np.sin, lambda x: np.cos(x) * window(np.asarray(x))),
    "window of a derived value": unary(np.sin, lambda x: np.cos(x) * window(np.hypot(x, 2) / 3)),
    "window around a centre": unary(
        np.sin, lambda x: np.where(abs(2 * x - 101.7) < 0.01, 0, np.cos(x))
    ),
    "window in a branch of Python": unary(
        np.sin, lambda x: np.cos(x) * (2 if 7.2 < float(x) < 7.3 else 1), vectorized=False
    ),
    "window of a difference": make(
        BINARY,
        lambda x, y: np.sin(x - y),
        lambda g, x, y: opposite(g * np.cos(x - y) * window(x - y)),
    ),
    "window in a reduction's second input": make(
        "(n),(n)->()", lambda x, y: x @ y, lambda g, x, y: (g * y, g * x * window(y))
    ),
    "window in a reduction behind asarray": make(
        "(n)->()", lambda x: x @ x, lambda g, x: 2 * g * x * window(np.asarray(x))
    ),
    "window of a norm": make(
        "(n)->()", lambda x: x @ x, lambda g, x: 2 * g * x * window(np.linalg.norm(x))
    ),
    "window of a whole array": unary(
        np.sin, lambda x: np.cos(x) * window(np.max(np.asarray(x), initial=0))
    ),
    "window that the examples miss": make(
        None, np.sin, lambda g, x: g * np.cos(x) * window(x), examples=normal((2, 3))
    ),
    "threshold in an attribute": Capped,
    "threshold that differs between the hooks": unary(
        lambda x: np.minimum(x, 88.7), lambda x: x < 88.0
    ),
    "threshold far out": unary(lambda x: np.minimum(x, 65504), np.ones_like),
    "clamp of a norm": make(
        "(n)->(n)",
        unit,
        lambda g, x: (g - unit(x) * (g @ unit(x))) / np.maximum(np.linalg.norm(x), 1e-8),
    ),
    "clip very near an end": unary(
        lambda x: np.log(np.clip(x, 1e-12, 1)), lambda x: 1 / x, checks=within(x=interval(0, 1))
    ),
    "padding label": Padded,
    "tail block": make("()->()", np.sin, lambda g, x: whole_blocks(g * np.cos(x))),
    "tail block of a row": make("(n)->()", lambda x: x @ x, lambda g, x: whole_blocks(2 * g * x)),
    "tail block of an example": make(
        None, np.sin, lambda g, x: whole_blocks(g * np.cos(x)), examples=normal((2, 3))
    ),
    "tail block of a batch": make(
        "(2)->()",
        lambda x: x.sum(-1),
        lambda g, x: whole_blocks(g)[..., None] + 0 * x,
        vectorized=True,
    ),
    "index that wraps at 16 bits": make(
        "(n)->(n)", lambda x: x[::-1], lambda g, x: g[np.arange(len(x))[::-1].astype(np.uint16)]
    ),
    "size equal to a block": make(
        "(n)->()", lambda x: x.sum(), lambda g, x: g * np.ones_like(x) * (len(x) != 512)
    ),
    "singular matrix": make(
        "(3,3)->()",
        lambda x: np.linalg.det(x),
        lambda g, x: g * np.linalg.det(x) * np.linalg.pinv(x).T,
    ),
    "parallel unit vectors": make(
        "(n),(n)->()",
        lambda x, y: np.arccos(np.clip(x @ y, -1, 1)) ** 2,
        lambda g, x, y: tuple(
            -2 * g * v * (0 if abs(x @ y) > 1 else np.arccos(x @ y) / np.sqrt(1 - (x @ y) ** 2))
            for v in (y, x)
        ),
        checks=co.Checks(order=1),
    ),
    "mask times its own weight": make(
        "(n),()->(n)", lambda x, y: softmax(x / y), tempered_vjp, checks=within(y=interval(0.5, 2))
    ),
    "mask in one of two inputs": make(
        BINARY,
        lambda x, y: np.logaddexp(x, y),
        lambda g, x, y: (g * special.expit(x - y) + 0 * x, g * special.expit(y - x)),
    ),
    "zero at a closed end": make(
        BINARY,
        lambda x, y: special.xlogy(x, y),
        lambda g, x, y: (g * special.xlogy(x != 0, y), g * x / y),
        checks=within(x=positive, y=positive),
    ),
    "hypotenuse that squares": make(
        BINARY,
        lambda x, y: np.hypot(x, y),
        lambda g, x, y: tuple(g * over(v, np.sqrt(x * x + y * y)) for v in (x, y)),
    ),
    "cancellation beside zero": unary(
        lambda x: special.exprel(x),
        lambda x: np.where(x == 0, 0.5, (np.exp(x) - special.exprel(x)) / nonzero(x)),
        checks=co.Checks(dtypes=("float64",), order=1),
    ),
    "overflow that the examples miss": unary(
        special.expit, lambda x: np.exp(x) / (1 + np.exp(x)) ** 2, examples=normal((5,))
    ),
    "zeros that the examples miss": make(
        "(n)->()",
        lambda x: np.prod(x),
        lambda g, x: g * np.prod(x) / x,
        examples=lambda self, rng: [rng.uniform(0.5, 2, 4)],
    ),
    "outside the hull of two inputs": make(
        BINARY,
        lambda x, y: np.maximum(x, y),
        lambda g, x, y: (g * np.where(x == y, 2, x > y), g * np.where(x == y, -1, x < y)),
    ),
    "outside a ball, inside its box": make(
        BINARY,
        lambda x, y: np.hypot(x, y),
        lambda g, x, y: tuple(g * np.where(np.hypot(x, y), v / np.hypot(x, y), 1) for v in (x, y)),
    ),
    "outside the ball of a norm": make(
        "(n)->()",
        lambda x: np.linalg.norm(x),
        lambda g, x: g * (x / np.linalg.norm(x) if x.any() else np.ones_like(x)),
    ),
    "outside the hull in one element": make(
        "(n)->()", lambda x: abs(x).sum(), lambda g, x: g * np.where(x == 0, 1.5, np.sign(x))
    ),
    "infinite at a kink": make(
        BINARY,
        lambda x, y: abs(x - y),
        lambda g, x, y: opposite(g * np.where(x == y, np.inf, np.sign(x - y))),
    ),
    "NaN for a constant": make(
        "(n)->()", lambda x: x.std(), lambda g, x: g * (x - x.mean()) / len(x) / x.std()
    ),
    "transposed under a symmetric domain": transposed_solve(np.transpose),
}
