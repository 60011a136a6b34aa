"""Broken ops, each with the cause that should come first. The labels are model-labelled."""

import ctypes
import functools

import jax
import numpy as np

import customops as co
from customops.core.op.domains import (
    index,
    interval,
    invertible,
    positive,
    positive_definite,
    symmetric,
)
from tests.checks.zoo import (
    COMPLEX,
    DOUBLE,
    make,
    normal,
    sigmoid,
    sine,
    softmax,
    unary,
    unstrided,
    within,
)

MATMUL = "(m,k),(k,n)->(m,n)"
BINARY = "(),()->()"


def assigned(x, where, values):
    out = np.zeros_like(x)
    out[where] = values
    return out


def in_place(g, x):
    g *= np.cos(x)
    return g


def written_by_c(x):
    if x.flags.c_contiguous:
        ctypes.memset(x.ctypes.data, 0, x.nbytes)
    return x


def stateful(forward, backward, **body):
    hooks = {"forward": forward, "backward": backward}
    return type("Op", (co.UserFunction,), {"signature": "()->()"} | hooks | body)


def scales_its_state():
    def forward(self, ctx, x):
        ctx.state = np.array(np.cos(x))
        return np.sin(x)

    def backward(self, ctx, g):
        ctx.state *= g
        return ctx.state.copy()

    return stateful(forward, backward)


def pops_its_state():
    def forward(self, ctx, x):
        ctx.state = [np.cos(x)]
        return np.sin(x)

    return stateful(forward, lambda self, ctx, g: g * ctx.state.pop())


def remembers_last_input():
    last = {}

    def forward(self, ctx, x):
        last[x.shape] = x
        return np.sin(x)

    return stateful(forward, lambda self, ctx, g: g * np.cos(last[g.shape]))


def keeps_a_stack():
    stack = []

    def forward(self, ctx, x):
        stack.append(x)
        return np.sin(x)

    return stateful(forward, lambda self, ctx, g: g * np.cos(stack.pop()))


def assigns_to_self():
    def forward(self, ctx, x):
        self.x = x
        return np.sin(x)

    return stateful(forward, lambda self, ctx, g: g * np.cos(self.x))


def emptying(cache):
    """A `variants` hook with which each verification starts as in a new process."""
    return classmethod(lambda cls: cache.clear() or [cls()])


def caches_by_shape():
    slopes = {}
    return sine(
        lambda g, x: g * slopes.setdefault((x.shape, x.dtype), np.cos(x)), variants=emptying(slopes)
    )


def caches_forward_by_shape():
    inverses = {}

    def inverse(x):
        return inverses.setdefault((x.shape, x.dtype), np.linalg.inv(x))

    def vjp(g, x, y):
        adjoint = inverse(x).T @ g
        return -np.outer(adjoint, inverse(x) @ y), adjoint

    return make(
        "(n,n),(n)->(n)",
        lambda x, y: inverse(x) @ y,
        vjp,
        checks=within(x=invertible),
        variants=emptying(inverses),
    )


def counts_calls():
    calls = {"count": 0}

    def f(x):
        calls["count"] += 1
        return np.sin(x) * (1 + 1e-3 * calls["count"])

    return unary(f, np.cos)


def buffers():
    return functools.cache(lambda shape, dtype: np.zeros(shape, dtype))


def reuses_output():
    buffer = buffers()
    return unary(lambda x: np.sin(x, out=buffer(x.shape, x.dtype)), np.cos)


def reuses_gradient():
    buffer = buffers()
    return sine(lambda g, x: np.multiply(g, np.cos(x), out=buffer(x.shape, x.dtype)))


def noisy(size):
    rng = np.random.default_rng(0)
    return lambda x: (1 + size * rng.normal(size=x.shape)).astype(x.dtype)


_forward_noise, _backward_noise = noisy(1e-7), noisy(1e-2)


class Scaled(co.UserFunction):
    factor: float = 1.0
    signature = "()->()"

    def forward(self, ctx, x):
        return np.sin(self.factor * x)

    def backward(self, ctx, g):
        return g * self.factor * np.cos(self.factor * ctx.inputs[0])


def scaled(**body):
    return type("Op", (Scaled,), body)


def variants(*factors):
    return classmethod(lambda cls: map(cls, factors))


def product(backward, **body):
    return make(BINARY, lambda x, y: x * np.sin(y), None, backward=backward, **body)


def product_vjp(self, ctx, g):
    x, y = ctx.inputs
    return g * np.sin(y), g * x * np.cos(y)


def both(x):
    return np.sin(x), np.exp(np.sin(x))


def frozen_sine(x):
    return co.stop_gradient(np.cos(x))


def norm_vjp(g, x):
    return g * x / np.linalg.norm(x)


def cholesky_vjp(g, x, diagonal=0.5):
    factor = np.linalg.cholesky(x)
    inverse, inner = np.linalg.inv(factor), np.tril(factor.T @ g)
    return inverse.T @ (inner - (1 - diagonal) * np.diag(np.diag(inner))) @ inverse


def arrhenius(factor, **body):
    """A rate in the parameters (A, n, Ea), with the gradient for A multiplied by `factor`."""
    t = np.linspace(300, 400, 5)

    def rate(x):
        return np.asarray(x)[0] * t ** x[1] * np.exp(-x[2] / 8.314 / t)

    def vjp(g, x):
        w = g * rate(x)
        return np.stack([factor * w.sum() / x[0], w @ np.log(t), -w @ (1 / 8.314 / t)])

    def examples(self, rng):
        yield np.array([1e13, 0.5, 8e4]) * rng.uniform(0.9, 1.1, 3)

    return make("(3)->(5)", rate, vjp, **{"checks": DOUBLE, "examples": examples} | body)


def in_units(units, factors, **body):
    """A function of parameters that are about as large as their `units`."""
    units = np.array(units)
    return make(
        "(n)->()",
        lambda x: np.sin(np.asarray(x) / units).prod(),
        lambda g, x: g * np.sin(x / units).prod() / np.tan(x / units) / units * np.array(factors),
        checks=DOUBLE,
        examples=lambda self, rng: [units * rng.uniform(0.5, 1.2, len(units))],
        **body,
    )


def weighted(factor):
    """A sum of squares whose last term is faint, and has its gradient multiplied by `factor`."""
    weights = np.array([1e7, 1e7, 1])
    return make(
        "(3)->()",
        lambda x: np.asarray(x) ** 2 @ weights,
        lambda g, x: 2 * g * x * weights * np.array([1, 1, factor]),
        checks=DOUBLE,
    )


def clipped_log(low, high, masked):
    """The log-odds of a clipped probability. Its slope must be `masked` where the clip acts."""

    def slope(x):
        p = np.clip(x, low, high)
        return (1 - masked * (p != x)) / (p * (1 - p))

    return unary(
        lambda x: np.log(np.clip(x, low, high)) - np.log1p(-np.clip(x, low, high)),
        slope,
        checks=within(x=interval(0, 1)),
    )


FAULTY = {
    "sign": {
        "negated among mixed units": arrhenius(-1),
        "negated among a solver's mixed units": arrhenius(
            -1, checks=co.Checks(dtypes=("float64",), rtol=1e-4)
        ),
        "negated in a minute unit": in_units([1e-19, 1, 300], [-1, 1, 1]),
        "negated where faint": weighted(-1),
        "negated": unary(np.cos, np.sin),
        "negated for one input": make(BINARY, lambda x, y: x - y, lambda g, x, y: (g, g)),
        "negated for negative inputs": unary(np.abs, np.ones_like),
        "negated inverse": make(
            "(n,n)->(n,n)",
            lambda x: np.linalg.inv(x),
            lambda g, x: np.linalg.inv(x).T @ g @ np.linalg.inv(x).T,
            checks=within(x=invertible),
        ),
        "negated jvp": unary(np.sin, np.cos, jvp=lambda _, ctx, t: -t * np.cos(ctx.inputs[0])),
        "negated in float32": sine(lambda g, x: g * np.cos(x) * (-1) ** (x.dtype == np.float32)),
        "negated when traced": sine(
            None, backward=lambda _, ctx, g: (-1) ** ctx.higher_order * g * np.cos(ctx.inputs[0])
        ),
    },
    "scale": {
        "doubled among mixed units": arrhenius(2),
        "doubled beside a minute unit": in_units([1e-12, 1, 300], [1, 2, 1]),
        "doubled where faint": weighted(2),
        "halved": unary(np.square, lambda x: x),
        "off by 1e-4": unary(np.sin, lambda x: 1.0001 * np.cos(x)),
        "off by 1e-4 in a reduction": make(
            "(n)->()", lambda x: np.linalg.norm(x), lambda g, x: 0.9999 * norm_vjp(g, x)
        ),
        "mean without its count": make("(n)->()", np.mean, lambda g, x: g * np.ones_like(x)),
        "variance with the wrong count": make(
            "(n)->()", lambda x: np.var(x), lambda g, x: 2 * g * (x - x.mean()) / max(len(x) - 1, 1)
        ),
        "doubled and tiny": unary(lambda x: 1e-12 * np.sin(x), lambda x: 2e-12 * np.cos(x)),
        "doubled and huge": unary(lambda x: 1e12 * np.sin(x), lambda x: 2e12 * np.cos(x)),
        "doubled with an offset": unary(lambda x: 1e8 + np.sin(x), lambda x: 2 * np.cos(x)),
        "doubled beyond differences": unary(lambda x: 1e15 + np.sin(x), lambda x: 2 * np.cos(x)),
        "doubled with float32 inside": unary(
            lambda x: np.sin(x.astype(np.float32)).astype(x.dtype), lambda x: 2 * np.cos(x)
        ),
        "doubled and oscillating": unary(
            lambda x: np.sin(1e3 * x), lambda x: 2e3 * np.cos(1e3 * x)
        ),
        "off by 1e-4 and oscillating": unary(
            lambda x: np.sin(1e4 * x), lambda x: 1.0001e4 * np.cos(1e4 * x)
        ),
        "forward doubled in float32": unary(
            lambda x: np.sin(x) * (1 + (x.dtype == np.float32)), np.cos
        ),
        "doubled for the small input": make(
            BINARY, lambda x, y: 1e4 * x + 1e-4 * y, lambda g, x, y: (1e4 * g, 2e-4 * g)
        ),
        "doubled for the small output": make(
            "()->(),()",
            lambda x: (1e6 * np.sin(x), 1e-6 * np.cos(x)),
            lambda g, h, x: 1e6 * g * np.cos(x) - 2e-6 * h * np.sin(x),
        ),
        "attribute forgotten in one variant": scaled(
            backward=lambda self, ctx, g: g * np.cos(self.factor * ctx.inputs[0]),
            variants=variants(1.0, 3.0),
        ),
        "divided by the rows": sine(lambda g, x: g * np.cos(x) / (len(x) if x.ndim > 1 else 1)),
        "halved in float32 alone": unary(
            np.square, lambda x: x, checks=co.Checks(dtypes=("float32",))
        ),
        "halved by a solver": unary(np.square, lambda x: x, checks=co.Checks(rtol=1e-2)),
        "5% off at rtol 1e-2": unary(np.square, lambda x: 2.1 * x, checks=co.Checks(rtol=1e-2)),
        "ties counted twice": make("(n)->()", np.max, lambda g, x: g * (x == x.max())),
        "ties between inputs counted twice": make(
            BINARY, lambda x, y: np.maximum(x, y), lambda g, x, y: (g * (x >= y), g * (y >= x))
        ),
        "doubled jvp": unary(np.sin, np.cos, jvp=lambda _, ctx, t: 2 * t * np.cos(ctx.inputs[0])),
        "surrogate against its reference": make(
            "()->()",
            lambda x: x,
            lambda g, x: -2 * g,
            checks=co.Checks(surrogate=True),
            reference=lambda self, x: 2 * jax.lax.stop_gradient(x) - x,
        ),
    },
    "transpose": {
        "outer product reversed": make(
            "(m,n),(n)->(m)", lambda x, y: x @ y, lambda g, x, y: (np.outer(y, g), x.T @ g)
        ),
        "operand not transposed": make(
            "(n,n),(n)->(n)", lambda x, y: x @ y, lambda g, x, y: (np.outer(g, y), x @ g)
        ),
        "logdet": make(
            "(n,n)->()",
            lambda x: np.linalg.slogdet(x)[1],
            lambda g, x: g * np.linalg.inv(x),
            checks=within(x=invertible),
        ),
        "adjoint solved with the matrix itself": make(
            "(n,n),(n)->(n)",
            lambda x, y: np.linalg.solve(x, y),
            lambda g, x, y: (
                -np.outer(np.linalg.solve(x, g), np.linalg.solve(x, y)),
                np.linalg.solve(x, g),
            ),
            checks=within(x=invertible),
        ),
        "cumsum not reversed": make("(n)->(n)", np.cumsum, lambda g, x: np.cumsum(g)),
        "roll not undone": make("(n)->(n)", lambda x: np.roll(x, 1), lambda g, x: np.roll(g, 1)),
        "reshaped in place of transposed": make(
            "(m,n)->(n,m)", lambda x: x.T, lambda g, x: g.reshape(x.shape)
        ),
    },
    "conjugate": {
        "holomorphic": unary(np.sin, np.cos, checks=COMPLEX),
        "only for complex": unary(
            np.square, lambda x: 2 * x, checks=co.Checks(dtypes=("float64", "complex128"))
        ),
        "matrix product": make(
            MATMUL, lambda x, y: x @ y, lambda g, x, y: (g @ y.T, x.T @ g), checks=COMPLEX
        ),
        "real examples": make(
            None, np.exp, lambda g, x: g * np.exp(x), checks=COMPLEX, examples=normal((3,))
        ),
    },
    "swapped": {
        "product": make(BINARY, lambda x, y: x * y, lambda g, x, y: (g * x, g * y)),
        "matrix product": make(MATMUL, lambda x, y: x @ y, lambda g, x, y: (x.T @ g, g @ y.T)),
        "cotangents": make(
            "()->(),()", both, lambda g, h, x: (h + g * np.exp(np.sin(x))) * np.cos(x)
        ),
    },
    "zero": {
        "none for one input": make(BINARY, lambda x, y: x * y, lambda g, x, y: (g * y, None)),
        "left out among mixed units": arrhenius(0),
        "left out in a minute unit": in_units([1e-19, 1, 300], [0, 1, 1]),
        "left out where faint": weighted(0),
        "tiny function": unary(lambda x: 1e-9 * np.sin(x), np.zeros_like),
        "leak forgotten": unary(lambda x: np.where(x > 0, x, 0.01 * x), lambda x: x > 0),
        "last element dropped": make(
            "(n)->()", lambda x: np.sum(x * x), lambda g, x: 2 * g * np.append(x[:-1], 0)
        ),
        "tail of a block dropped": make(
            "(n)->()",
            lambda x: np.sum(x * x),
            lambda g, x: 2 * g * x * (np.arange(len(x)) < (len(x) // 64 * 64 or len(x))),
        ),
        "at zero alone": unary(np.expm1, lambda x: np.where(x == 0, 0, np.exp(x))),
        "cut off at large inputs": unary(np.arcsinh, lambda x: (abs(x) < 100) / np.hypot(1, x)),
        "cut off at small inputs": unary(np.sin, lambda x: (abs(x) > 5e-3) * np.cos(x)),
        "wrong flag": product(
            lambda self, ctx, g: product_vjp(self, ctx, g) if ctx.needs_grad[0] else (None, None)
        ),
        "ties between inputs dropped": make(
            BINARY, lambda x, y: np.maximum(x, y), lambda g, x, y: (g * (x > y), g * (y > x))
        ),
        "forward mode": sine(
            lambda g, x: co.stop_gradient(g) * np.cos(x), checks=co.Checks(order=1)
        ),
        "second order": unary(np.sin, frozen_sine),
        "second order at zero": unary(
            np.cos, lambda x: np.where(x == 0, 0, -np.sin(x)), checks=co.Checks(order=2)
        ),
    },
    "ignores_cotangent": {
        "altogether": sine(lambda g, x: np.cos(x)),
        "for one input": make(BINARY, lambda x, y: x * y, lambda g, x, y: (g * y, x + 0 * y)),
        "of a scalar loss": make("(n)->()", lambda x: np.sum(x * x), lambda g, x: 2 * x),
        "of one output": make("()->(),()", both, lambda g, h, x: g * np.cos(x)),
    },
    "not_linear": {
        "absolute value": sine(lambda g, x: abs(g) * np.cos(x)),
        "squared": sine(lambda g, x: g * g * np.cos(x)),
        "clipped": sine(lambda g, x: np.clip(g * np.cos(x), -1e3, 1e3)),
        "small ones dropped": sine(lambda g, x: np.where(abs(g) > 1e-5, g, 0) * np.cos(x)),
        "guided": unary(np.sin, None, backward=lambda _, c, g: (g > 0) * g * np.cos(c.inputs[0])),
        "small constant added": sine(lambda g, x: g * np.cos(x) + 1e-6),
    },
    "non_finite": {
        "product at zeros": make("(n)->()", np.prod, lambda g, x: g * np.prod(x) / x),
        "overflowing softplus": unary(
            lambda x: np.logaddexp(0, x), lambda x: np.exp(x) / (1 + np.exp(x))
        ),
        "removable singularity": unary(np.sinc, lambda x: (np.cos(np.pi * x) - np.sinc(x)) / x),
        "squared norm at zero": make(
            "(n)->()", lambda x: x @ x, lambda g, x: 2 * np.linalg.norm(x) * norm_vjp(g, x)
        ),
        "branch not taken": unary(
            lambda x: np.maximum(x, 0) ** 1.5, lambda x: (x > 0) * 1.5 * np.sqrt(x)
        ),
    },
    "mutation": {
        "of the cotangent": sine(in_place),
        "of an input": unary(lambda x: np.sin(x, out=x), np.cos),
        "by C code": unary(lambda x: np.sin(x) + 0 * written_by_c(x), np.cos),
        "of the state": scales_its_state(),
        "state used up": pops_its_state(),
    },
    "shared_state": {
        "last input": remembers_last_input(),
        "stack": keeps_a_stack(),
        "on self": assigns_to_self(),
        "stale slope": caches_by_shape(),
        "stale factorization": caches_forward_by_shape(),
        "output buffer": reuses_output(),
        "gradient buffer": reuses_gradient(),
    },
    "nondeterministic": {
        "call counter": counts_calls(),
        "forward": unary(lambda x: np.sin(x) * _forward_noise(x), np.cos),
        "backward": unary(np.sin, lambda x: np.cos(x) * _backward_noise(x)),
    },
    "memory_layout": {
        "cotangent in memory order": sine(lambda g, x: g.ravel("K").reshape(g.shape) * np.cos(x)),
        "input in memory order": unary(lambda x: np.sin(x.ravel("K")).reshape(x.shape), np.cos),
        "strides ignored": make("(n)->(n)", lambda x: 2 * x, lambda g, x: 2 * unstrided(g)),
    },
    "batching": {
        "divided by the batch size": make(
            MATMUL,
            lambda x, y: x @ y,
            lambda g, x, y: (g @ y.mT / max(g[..., 0, 0].size, 1), x.mT @ g),
            vectorized=True,
        ),
        "normalized over the batch": make(
            "(n)->(n)",
            lambda x: x - x.mean(),
            lambda g, x: g - g.mean(),
            vectorized=True,
        ),
        "wrong axis in backward": make(
            "(n)->(n)",
            softmax,
            lambda g, x: softmax(x) * (g - np.sum(g * softmax(x), axis=0)),
            vectorized=True,
        ),
        "over the batch, with unbatched examples": make(
            "(n)->(n)",
            lambda x: x - x.mean(),
            lambda g, x: g - g.mean(),
            vectorized=True,
            examples=lambda self, rng: [np.arange(5.0)],
        ),
        "in backward, with unbatched examples": make(
            "(n)->(n)",
            softmax,
            lambda g, x: softmax(x) * (g - np.sum(g * softmax(x))),
            vectorized=True,
            examples=normal((5,)),
        ),
        "scalars alone, with 0-d examples": unary(
            lambda x: x if x > 0 else 2 * x, lambda x: 2 - (x > 0), examples=normal(())
        ),
        "not elementwise": make("()->()", lambda x: x - x.mean(), lambda g, x: g - g.mean()),
        "hook on the wrong axis": make(
            "(n)->(n)",
            np.cumsum,
            lambda g, x: np.cumsum(g[::-1])[::-1],
            batch=lambda self, in_axes, x: (np.cumsum(x, axis=0), 0),
        ),
        "hook that needs every input batched": product(
            product_vjp,
            batch=lambda self, in_axes, x, y: (np.stack([*map(self, x, y)]), 0),
        ),
    },
    "shape": {
        "one gradient too few": make(BINARY, lambda x, y: x * y, lambda g, x, y: g * y),
        "not summed": make(
            None, lambda x, y: x + y, lambda g, x, y: (g, g), examples=normal((2, 3), (3,))
        ),
        "0-d made 1-D": unary(lambda x: np.sin(np.ascontiguousarray(x)), np.cos),
        "squeezed": make("(m,n)->(n)", lambda x: np.squeeze(x.sum(0)), lambda g, x: g + 0 * x),
        "inferred without broadcasting": product(product_vjp, infer_outputs=lambda _, x, y: x),
    },
    "dtype": {
        "always float64": unary(lambda x: np.sin(x.astype(np.float64)), np.cos),
        "inferred as float32": unary(
            np.sin, np.cos, infer_outputs=lambda self, x: co.Spec(x.shape, "float32")
        ),
    },
    "serialization": {
        "attribute dropped": scaled(serialize=lambda self: {}, variants=variants(2.0)),
        "attribute dropped at its default": scaled(serialize=lambda self: {}),
        "attribute rounded": scaled(
            serialize=lambda self: {"factor": round(self.factor, 3)}, variants=variants(np.pi)
        ),
        "key misspelled": scaled(serialize=lambda self: {"scale": self.factor}),
        "attribute transformed twice": scaled(
            __post_init__=lambda self: setattr(self, "factor", 2 * self.factor),
            deserialize=classmethod(lambda cls, state, version: cls(2 * state["factor"])),
        ),
    },
    "value": {
        "approximation": unary(
            lambda x: sigmoid(1.01 * x),
            lambda x: 1.01 * sigmoid(1.01 * x) * sigmoid(-1.01 * x),
            reference=lambda self, x: jax.nn.sigmoid(x),
        ),
        "offset": unary(lambda x: x * x + 1e-3, lambda x: 2 * x, reference=lambda _, x: x * x),
        "depends on needs_grad": stateful(
            lambda self, ctx, x: np.sin(x) + 1.0 * any(ctx.needs_grad),
            lambda self, ctx, g: g * np.cos(ctx.inputs[0]),
        ),
    },
    "raised": {
        "forward": unary(lambda x: x.missing, np.cos),
        "backward": sine(lambda g, x: {}["slope"]),
        "backward for 0-d": sine(lambda g, x: g[:] * np.cos(x)),
        "backward when singular": make(
            "(n,n)->()", np.linalg.det, lambda g, x: g * np.linalg.det(x) * np.linalg.inv(x).T
        ),
        "no backward": type(
            "Op",
            (co.UserFunction,),
            {"signature": "()->()", "forward": Scaled.forward, "factor": 1},
        ),
        "inputs not kept": sine(lambda g, x: g * np.cos(x), keeps=()),
        "order 2 promised": sine(
            lambda g, x: g * np.cos(np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)),
            checks=co.Checks(order=2),
        ),
        "examples": sine(lambda g, x: g * np.cos(x), examples=lambda self, rng: 1 / 0),
    },
    "mismatch": {
        "dropped term": make("(n)->(n)", softmax, lambda g, x: softmax(x) * (1 - softmax(x)) * g),
        "small dropped term": unary(lambda x: np.sin(x) + 1e-4 * x * x, np.cos),
        "dropped ripple": unary(lambda x: x + 1e-5 * np.sin(1e3 * x), np.ones_like),
        "off by 1e-3 among mixed units": arrhenius(1.001),
        "jvp among mixed units": in_units(
            [1e13, 1, 1],
            1,
            jvp=lambda _, ctx, t: ctx.outputs[0] * np.sum(t[1:] / np.tan(ctx.inputs[0][1:])),
        ),
        "small added term": unary(np.sin, lambda x: np.cos(x) + 1e-4),
        "output in place of input": unary(np.sin, lambda x: np.cos(np.sin(x))),
        "repeated indices": make(
            "(n),(k)->(k)",
            lambda x, y: x[y],
            lambda g, x, y: (assigned(x, y, g), None),
            checks=within(y=index("n")),
        ),
        "clip near the low end": clipped_log(1e-3, 1, masked=False),
        "clip near the high end": clipped_log(0, 1 - 1e-7, masked=False),
        "clip of a positive input": unary(
            lambda x: np.log(np.maximum(x, 1e-6)),
            lambda x: 1 / np.maximum(x, 1e-6),
            checks=within(x=positive),
        ),
        "rounding passed through": unary(np.round, np.ones_like),
        "guard in the denominator": unary(
            np.log, lambda x: 1 / (x + 1e-6), checks=within(x=positive)
        ),
        "half precision": unary(np.sin, lambda x: np.cos(x).astype(np.float16)),
        "impossible slope at a kink": unary(np.abs, lambda x: np.where(x == 0, 5, np.sign(x))),
        "cholesky diagonal": make(
            "(n,n)->(n,n)",
            np.linalg.cholesky,
            lambda g, x: cholesky_vjp(g, x, diagonal=1),
            checks=within(x=positive_definite),
        ),
        "eigenvectors by rows": make(
            "(n,n)->(n)",
            np.linalg.eigvalsh,
            lambda g, x: (np.linalg.eigh(x)[1].T * g) @ np.linalg.eigh(x)[1],
            checks=within(x=symmetric),
        ),
        "permutation not inverted": make(
            "(n)->(n)", lambda x: np.sort(x) ** 3, lambda g, x: 3 * x * x * g[np.argsort(x)]
        ),
        "cotangent averaged": sine(lambda g, x: g.sum() / max(g.size, 1) * np.cos(x)),
        "second order, one term": unary(
            lambda x: x * np.sin(x), lambda x: np.sin(x) + x * frozen_sine(x)
        ),
        "jvp without one input": product(
            product_vjp, jvp=lambda self, ctx, s, t: s * np.sin(ctx.inputs[1]) + t * ctx.inputs[0]
        ),
    },
}
"""For "mismatch" any cause will do, since the fault has no name."""

CASES = {
    f"{cause}: {name}": (cause, op) for cause, ops in FAULTY.items() for name, op in ops.items()
}
