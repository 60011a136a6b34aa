"""Random programs over the built-in ops, written once for NumPy and for JAX.

A step is kept if JAX accepts its shapes, so customops has no say in which programs are drawn.
"""

import dataclasses
import functools
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import numpy as np

import customops as co


@co.register("tests.softsign")
class Softsign(co.UserFunction):
    """A user's op among the built-in ones. It knows only vectors, so the engine loops."""

    signature = "(n)->(n)"

    def forward(self, ctx, x):
        return x / np.sqrt(1 + x.dot(x))

    def backward(self, ctx, g):
        (x,), (y,) = ctx.inputs, ctx.outputs
        return (g - y * (y @ g)) / np.sqrt(1 + x @ x)


def _jax_conv(x, w):
    return jax.lax.conv_general_dilated(x, w, (1,), [(1, 1)])


def _jax_pool(x, start, function):
    return jax.lax.reduce_window(x, start, function, (1, 1, 2), (1, 1, 2), "VALID")


def _jax_layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 0.1)


OURS = SimpleNamespace(
    np=np,
    special=co.ops.special,
    nn=co.ops.nn,
    at=co.at,
    cond=co.cond,
    scan=co.scan,
    stop=co.stop_gradient,
    expm=co.ops.linalg.expm,
    conv=lambda x, w: co.ops.nn.conv(x, w, padding=1),
    max_pool=lambda x: co.ops.nn.max_pool(x, 2),
    avg_pool=lambda x: co.ops.nn.avg_pool(x, 2),
    layer_norm=lambda x: co.ops.nn.layer_norm(x, x.shape[-1:], eps=0.1),
    softsign=Softsign(),
    grad=co.grad,
    jvp=co.jvp,
    vmap=co.vmap,
)
JAX = SimpleNamespace(
    np=jnp,
    special=jax.scipy.special,
    nn=jax.nn,
    at=lambda x: x.at,
    cond=jax.lax.cond,
    scan=jax.lax.scan,
    stop=jax.lax.stop_gradient,
    expm=jax.scipy.linalg.expm,
    conv=_jax_conv,
    max_pool=lambda x: _jax_pool(x, -np.inf, jax.lax.max),
    avg_pool=lambda x: _jax_pool(x, 0.0, jax.lax.add) / 2,
    layer_norm=_jax_layer_norm,
    grad=jax.grad,
    jvp=jax.jvp,
    vmap=jax.vmap,
    softsign=lambda x: x / jnp.sqrt(1 + jnp.sum(x * x, axis=-1, keepdims=True)),
)


def _definite(m, x):
    """Well-conditioned positive definite matrices, with distinct eigenvalues."""
    return x @ x.mT / 4 + np.diag(2.0 * np.arange(1, x.shape[-2] + 1))


def _ramp(x):
    """Breaks the ties that repeating steps make, since there any valid gradient may be chosen."""
    return x + 1e-3 * np.sqrt(np.arange(x.size)).reshape(x.shape)


def _scanned(m, x, y):
    def step(carry, row):
        return m.np.tanh(carry + row) * y.mean(), carry * row

    return m.scan(step, x[0], x)[1]


def _tall(m, x):
    """Well-conditioned matrices with more rows than columns."""
    return m.np.concatenate([_definite(m, x.mT), x], axis=-2)


def _inner_loss(m, y):
    return lambda v: m.np.sum(m.np.sin(v * y.mean()) * v)


# Each step maps a library, two earlier values and an axis of the first to a new value.
STEPS = {
    "add": lambda m, x, y, a: x + y,
    "subtract": lambda m, x, y, a: 0.5 - x - y,
    "multiply": lambda m, x, y, a: x * y,
    "divide": lambda m, x, y, a: x / (1 + y * y),
    "power": lambda m, x, y, a: (1.5 + m.np.sin(x)) ** m.np.cos(y),
    "cube": lambda m, x, y, a: x**3,
    "tanh": lambda m, x, y, a: m.np.tanh(x),
    "expm1": lambda m, x, y, a: m.np.expm1(x),
    "log1p": lambda m, x, y, a: m.np.log1p(m.np.square(x)),
    "arctan2": lambda m, x, y, a: m.np.arctan2(x, 1 + y * y),
    "hypot": lambda m, x, y, a: m.np.hypot(x, m.np.exp(y)),
    "logaddexp": lambda m, x, y, a: m.np.logaddexp(x, y),
    "abs": lambda m, x, y, a: abs(x - 0.123),
    "maximum": lambda m, x, y, a: m.np.maximum(x, y + 0.123),
    "clip": lambda m, x, y, a: m.np.clip(x, -0.321, 0.789),
    "where": lambda m, x, y, a: m.np.where(x > 0.123, x, y),
    "erf": lambda m, x, y, a: m.special.erf(x),
    "gammaln": lambda m, x, y, a: m.special.gammaln(1 + x * x),
    "logsumexp": lambda m, x, y, a: m.special.logsumexp(x, axis=a),
    "softmax": lambda m, x, y, a: m.nn.softmax(x, axis=a),
    "conv": lambda m, x, y, a: m.conv(x, x[:, :, :2]),
    "sum": lambda m, x, y, a: x.sum(axis=a),
    "mean": lambda m, x, y, a: x.mean(axis=a, keepdims=True),
    "var": lambda m, x, y, a: x.var(axis=a),
    "prod": lambda m, x, y, a: x.prod(axis=a),
    "max": lambda m, x, y, a: _ramp(x).max(axis=a),
    "sort": lambda m, x, y, a: m.np.sort(_ramp(x), axis=a),
    "cumsum": lambda m, x, y, a: x.cumsum(axis=a),
    "cumprod": lambda m, x, y, a: m.np.cumprod(x, axis=a),
    "diff": lambda m, x, y, a: m.np.diff(x, axis=a),
    "transpose": lambda m, x, y, a: x.T,
    "moveaxis": lambda m, x, y, a: m.np.moveaxis(x, a, 0),
    "reshape": lambda m, x, y, a: x.reshape(x.shape[a], -1),
    "new axis": lambda m, x, y, a: x[:, None],
    "slice": lambda m, x, y, a: x[..., ::-2],
    "row": lambda m, x, y, a: x[-1],
    "gather": lambda m, x, y, a: x[np.array([0, -1, 0])],
    "take along": lambda m, x, y, a: m.np.take_along_axis(x, m.np.argsort(_ramp(x), a), a),
    "set": lambda m, x, y, a: m.at(x)[0].set(y.sum()),
    "scatter": lambda m, x, y, a: m.at(x)[np.array([0, 0])].add(x[-1]),
    "concatenate": lambda m, x, y, a: m.np.concatenate([x, y], axis=a),
    "stack": lambda m, x, y, a: m.np.stack([x, -y], axis=a),
    "split": lambda m, x, y, a: m.np.split(x, [1], axis=a)[1],
    "tile": lambda m, x, y, a: m.np.tile(x, (2, 1)),
    "repeat": lambda m, x, y, a: m.np.repeat(x, 2, axis=a),
    "roll": lambda m, x, y, a: m.np.roll(x, 1, axis=a),
    "pad": lambda m, x, y, a: m.np.pad(x, (1, 0), mode="edge"),
    "tril": lambda m, x, y, a: m.np.tril(x.mT),
    "diagonal": lambda m, x, y, a: m.np.diagonal(x),
    "matmul": lambda m, x, y, a: x @ y,
    "outer": lambda m, x, y, a: m.np.outer(x, y),
    "einsum": lambda m, x, y, a: m.np.einsum("...ij,...kj->...ki", x, y),
    "fft": lambda m, x, y, a: (m.np.fft.fft(x, axis=a) * (1 + 2j)).imag,
    "real fft": lambda m, x, y, a: m.np.fft.irfft(m.np.fft.rfft(x, axis=a) ** 2, 3, axis=a),
    "solve": lambda m, x, y, a: m.np.linalg.solve(_definite(m, x), x),
    "inverse": lambda m, x, y, a: m.np.linalg.inv(_definite(m, x)),
    "cholesky": lambda m, x, y, a: m.np.linalg.cholesky(_definite(m, x)),
    "slogdet": lambda m, x, y, a: m.np.linalg.slogdet(_definite(m, x))[1],
    "eigh": lambda m, x, y, a: m.np.linalg.eigh(_definite(m, x))[1] ** 2,
    "svdvals": lambda m, x, y, a: m.np.linalg.svdvals(_definite(m, x)),
    "expm": lambda m, x, y, a: m.expm(m.np.tanh(x @ x.mT)),
    "det": lambda m, x, y, a: m.np.linalg.det(_definite(m, x) / 3),
    "qr": lambda m, x, y, a: m.np.linalg.qr(_tall(m, x))[0] ** 2,
    "svd": lambda m, x, y, a: m.np.linalg.svd(_tall(m, x), full_matrices=False)[2] ** 2,
    "pinv": lambda m, x, y, a: m.np.linalg.pinv(_tall(m, x)),
    "matrix power": lambda m, x, y, a: m.np.linalg.matrix_power(_definite(m, x) / 3, -2),
    "norm": lambda m, x, y, a: m.np.linalg.norm(m.np.exp(x), axis=a),
    "complex": lambda m, x, y, a: abs(m.np.exp(1j * x) + 2 + m.np.conj(1j * y)),
    "complex product": lambda m, x, y, a: ((x + 1j) @ m.np.conj(x.mT * (1 - 2j))).imag,
    "angle": lambda m, x, y, a: m.np.angle(1 + x * x + 1j * y),
    "i0": lambda m, x, y, a: m.np.i0(x + 0.123),
    "expit": lambda m, x, y, a: m.special.expit(x),
    "log ndtr": lambda m, x, y, a: m.special.log_ndtr(x),
    "log softmax": lambda m, x, y, a: m.nn.log_softmax(x, axis=a),
    "relu": lambda m, x, y, a: m.nn.relu(x - 0.123),
    "max pool": lambda m, x, y, a: m.max_pool(_ramp(x)),
    "average pool": lambda m, x, y, a: m.avg_pool(x),
    "layer norm": lambda m, x, y, a: m.layer_norm(x),
    "average": lambda m, x, y, a: m.np.average(x, axis=a, weights=m.np.exp(x)),
    "median": lambda m, x, y, a: m.np.median(_ramp(x), axis=a),
    "flip": lambda m, x, y, a: m.np.flip(x, a),
    "ravel": lambda m, x, y, a: x.ravel(),
    "broadcast": lambda m, x, y, a: m.np.broadcast_to(y, x.shape),
    "reflect": lambda m, x, y, a: m.np.pad(x, (0, 2), mode="reflect"),
    "trace": lambda m, x, y, a: m.np.trace(x),
    "dot": lambda m, x, y, a: m.np.dot(x, y),
    "tensordot": lambda m, x, y, a: m.np.tensordot(x, y, (a, 0)),
    "kron": lambda m, x, y, a: m.np.kron(x, y),
    "convolve": lambda m, x, y, a: m.np.convolve(x, y),
    "interp": lambda m, x, y, a: m.np.interp(
        x, np.array([-1.1, 0.2, 0.9]), y.mean() * np.arange(3)
    ),
    "inner grad": lambda m, x, y, a: m.grad(_inner_loss(m, y))(x),
    "inner jvp": lambda m, x, y, a: m.jvp(_inner_loss(m, y), (x,), (m.np.cos(x),))[1],
    "inner vmap": lambda m, x, y, a: m.vmap(_inner_loss(m, y), a)(x),
    "stop": lambda m, x, y, a: x * m.stop(y),
    "user op": lambda m, x, y, a: m.softsign(x),
    "cond": lambda m, x, y, a: m.cond(y.sum() > 0.123, m.np.sin, lambda v: v * y.mean(), x),
    "scan": lambda m, x, y, a: _scanned(m, x, y),
}


def _through_a_view(x, y, a):
    z = x + 0 * y.sum()
    view = np.moveaxis(z, a, 0)[::-1]
    view[0] *= y.mean()
    z += 0.5
    return z * view.sum()


def _overlapping(x, y, a):
    z = x + 0 * y.sum()
    z[1:] += z[:-1]
    z[[0, 0]] *= y.sum()
    return z


def _through_a_mask(x, y, a):
    z = np.tanh(x[None]) + 0 * y.sum()
    z[z > 0.123] = y.mean()
    np.add.at(z, [0, 0], x)
    return np.multiply(z, x, out=z)[0]


def _scalars(x, y, a):
    first = second = x.sum()
    second += y.mean()
    low = high = np.argmax(_ramp(x))
    high *= 0
    return first * second + x.ravel()[low] - 2 * x.ravel()[high]


def _overwritten(x, y, a):
    z = np.log(np.stack([1 + x * x, -1 - x * x])) + 0 * y.sum()
    z[1] = y.mean()
    return z


@dataclasses.dataclass
class Pair:
    left: Any
    right: Any


def _in_containers(x, y, a):
    def step(carry, _):
        return {"pair": Pair(np.sin(carry["pair"].left * carry["pair"].right.mean()), y)}, None

    return co.scan(step, {"pair": Pair(x, y)}, None, 2, checkpoint=True)[0]["pair"].left


def _looped(x, y, a):
    def step(state):
        return state[0] + 1, np.sin(state[1] + y.sum())

    return co.while_loop(lambda state: state[0] < 2, step, (0, x))[1]


def _data(x, gap):
    return np.array([2.0, gap], x.dtype)


# These are written in NumPy as people would, and in JAX in the careful way that it needs.
TWO_FORMS = {
    "view": (
        _through_a_view,
        lambda x, y, a: (
            (z := x.at[(slice(None),) * (a % x.ndim) + (-1,)].multiply(y.mean()) + 0.5) * z.sum()
        ),
    ),
    "overlap": (_overlapping, lambda x, y, a: x.at[1:].add(x[:-1]).at[0].multiply(y.sum())),
    "mask": (
        _through_a_mask,
        lambda x, y, a: (jnp.where(jnp.tanh(x) > 0.123, y.mean(), jnp.tanh(x)) + 2 * x) * x,
    ),
    "scalars": (
        _scalars,
        lambda x, y, a: (
            x.sum() * (x.sum() + y.mean()) + x.ravel()[jnp.argmax(_ramp(x))] - 2 * x.ravel()[0]
        ),
    ),
    "overwritten": (_overwritten, lambda x, y, a: jnp.stack([jnp.log1p(x * x), 0 * x + y.mean()])),
    "containers": (_in_containers, lambda x, y, a: jnp.sin(jnp.sin(x * y.mean()) * y.mean())),
    "while": (_looped, lambda x, y, a: jnp.sin(jnp.sin(x + y.sum()) + y.sum())),
    "checkpoint": (
        lambda x, y, a: co.checkpoint(lambda v: np.cos(v) * y.sum())(x),
        lambda x, y, a: jnp.cos(x) * y.sum(),
    ),
    "guarded root": (
        lambda x, y, a: np.where(x > 0.123, np.sqrt(x), 0),
        lambda x, y, a: jnp.where(x > 0.123, jnp.sqrt(jnp.where(x > 0.123, x, 1)), 0),
    ),
    "missing data": (
        lambda x, y, a: np.nansum(np.sin(x[..., None] * _data(x, np.nan)), -1),
        lambda x, y, a: jnp.sin(2 * x),
    ),
    "infinite data": (
        lambda x, y, a: np.min((1 + x[..., None] ** 2) * _data(x, np.inf), -1),
        lambda x, y, a: 2 * (1 + x**2),
    ),
    "unread data": (
        lambda x, y, a: np.moveaxis(np.exp(x[..., None] * _data(x, np.nan) / 4), -1, 0)[0],
        lambda x, y, a: jnp.exp(x / 2),
    ),
}
STEPS |= {
    name: lambda m, x, y, a, forms=forms: forms[m is JAX](x, y, a)
    for name, forms in TWO_FORMS.items()
}

IN_HALF_PRECISION = [
    *("add", "subtract", "multiply", "divide", "power", "cube", "tanh", "expm1", "log1p", "hypot"),
    *("logaddexp", "softmax", "log softmax", "sum", "mean", "var", "prod", "cumsum", "diff", "row"),
    *("transpose", "reshape", "slice", "gather", "set", "scatter", "concatenate", "tile", "repeat"),
    *("matmul", "outer", "einsum", "broadcast", "scan", "user op", "view", "overlap", "while"),
    *("overwritten", "containers", "checkpoint", "missing data", "infinite data", "unread data"),
]
"""Steps that keep float16, and in which rounding cannot cross a jump or a kink."""

NEED_NUMBERS = {
    *("max", "sort", "take along", "max pool", "median"),
    *("solve", "inverse", "cholesky", "slogdet", "eigh", "svdvals", "det", "qr", "svd", "pinv"),
    *("matrix power", "scalars"),
}
"""The steps that build a plain array from a size, which therefore cannot be a named one."""


class Program(NamedTuple):
    inputs: tuple[np.ndarray, np.ndarray]
    steps: list[tuple[str, int, int, int]]

    def function(self, library: Any, rounded=lambda value: value):
        """The program as a function of its inputs. Every step counts toward its scalar result."""

        def run(*inputs):
            values = list(inputs)
            for name, first, second, axis in self.steps:
                value = STEPS[name](library, values[first], values[second], axis)
                values.append(rounded(library.np.arcsinh(value)))  # which keeps it moderate
            return sum(library.np.mean(library.np.sin(v + 0.3)) for v in values)

        return run


def draw(seed: int, length: int = 8, names=(*STEPS, *TWO_FORMS, *TWO_FORMS)) -> Program:
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 5, size=rng.integers(1, 4)).tolist())
    other = [shape, shape[-1:], (), shape[::-1]][rng.integers(4)]
    program = Program((rng.normal(size=shape), np.asarray(rng.normal(size=other))), [])
    values = list(program.inputs)
    while len(program.steps) < length:
        name = str(rng.choice(names))
        first, second = (int(i) for i in rng.integers(len(values), size=2))
        rank = values[first].ndim
        axis = int(rng.integers(-rank, rank)) if rank else 0
        try:
            step = functools.partial(STEPS[name], JAX, a=axis)
            value = jax.eval_shape(step, values[first], values[second])
        except (ValueError, TypeError, IndexError, ZeroDivisionError):
            continue
        if 0 < value.size <= 64:
            values.append(value)
            program.steps.append((name, first, second, axis))
    return program
