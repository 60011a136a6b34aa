"""The table of ops that both bridges are tested on, each with its twin in the framework itself."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import customops as co


class Softplus(co.UserFunction):
    """Elementwise, with an attribute. Its backward reads the output."""

    beta: float = 2.0
    signature = "()->()"

    def forward(self, ctx, x):
        return np.logaddexp(0, self.beta * x) / self.beta

    def backward(self, ctx, g):
        return g * (1 - np.exp(-self.beta * ctx.outputs[0]))


class MatVec(co.UserFunction):
    """Hooks for one core call only, with a state that serves first derivatives."""

    signature = "(m,n),(n)->(m)"
    keeps = ("inputs",)

    def forward(self, ctx, a, x):
        assert a.ndim == 2
        ctx.state = np.exp(a @ x)
        return ctx.state

    def backward(self, ctx, g):
        a, x = ctx.inputs
        g = g * (np.exp(a @ x) if ctx.higher_order else ctx.state)
        return g.reshape(-1, 1) * x, g @ a


class Moments(co.UserFunction):
    """No signature, an integer input, and an integer output between two floating ones."""

    def infer_outputs(self, x, power):
        return co.Spec((), x.dtype), co.Spec((), "int64"), x

    def forward(self, ctx, x, power):
        return np.sum(x * x) * power.astype(x.dtype), np.argmax(x), np.exp(x)

    def backward(self, ctx, g_total, g_index, g_exp):
        assert g_index is None
        x, power = ctx.inputs
        return 2 * x * power * g_total + g_exp * ctx.outputs[2], None


class Twist(co.UserFunction):
    """z * z * conj(w), which is not holomorphic."""

    signature = "(),()->()"

    def forward(self, ctx, z, w):
        return z * z * np.conj(w)

    def backward(self, ctx, g):
        z, w = ctx.inputs
        return g * np.conj(2 * z) * w, np.conj(g) * z * z


class Centered(co.UserFunction):
    """exp(x) less its sum over the last axis, with its own jvp and batch."""

    def infer_outputs(self, x):
        return x

    def forward(self, ctx, x):
        return np.exp(x) - np.sum(np.exp(x), axis=-1, keepdims=True)

    def backward(self, ctx, g):
        return np.exp(ctx.inputs[0]) * (g - np.sum(g, axis=-1, keepdims=True))

    def jvp(self, ctx, t):
        t = np.exp(ctx.inputs[0]) * t
        return t - np.sum(t, axis=-1, keepdims=True)

    def batch(self, in_axes, x):
        return self(x), 0


class Case(NamedTuple):
    """`use(f, xp, x)` is a real function of three numbers that calls `f`: the op, or its twin."""

    op: co.UserFunction
    twin: Callable
    use: Callable

    def functions(self, bridged, xp):
        def twin(*inputs):
            return self.twin(xp, *inputs)

        return (lambda x: self.use(bridged, xp, x)), (lambda x: self.use(twin, xp, x))


def _use_moments(f, xp, x):
    total, index, exp = f(x, 3)
    return total * exp + index + f(2 * x, 1)[0]


def _use_twist(f, xp, x):
    y = f(x + 1j * x * x, xp.sin(x) * (1 - 2j) + 1j)
    return y.real + y.imag * y.imag


CASES = {
    "softplus": Case(
        Softplus(), lambda xp, x: xp.log1p(xp.exp(2 * x)) / 2, lambda f, xp, x: f(x) * x
    ),
    "matvec": Case(
        MatVec(),
        lambda xp, a, x: xp.exp(a @ x),
        lambda f, xp, x: f(xp.stack([x, xp.sin(x), x * x]), xp.cos(x)),
    ),
    "moments": Case(
        Moments(), lambda xp, x, n: ((x * x).sum() * n, xp.argmax(x), xp.exp(x)), _use_moments
    ),
    "twist": Case(Twist(), lambda xp, z, w: z * z * xp.abs(w) ** 2 / w, _use_twist),
    "centered": Case(
        Centered(), lambda xp, x: xp.exp(x) - xp.exp(x).sum(), lambda f, xp, x: f(x) ** 2
    ),
}
X = np.array([0.3, -0.5, 0.4])
BATCH = np.array([[0.3, -0.5, 0.4], [0.1, 0.2, -0.6]])


class Factors:
    """A factorization that counts how many were made, and how many are alive."""

    made = alive = 0

    def __init__(self, matrix):
        self.solve = scipy.sparse.linalg.splu(matrix.tocsc()).solve
        Factors.made += 1
        Factors.alive += 1

    def __del__(self):
        Factors.alive -= 1


K = np.array([[4.0, 1.0, 0.0], [-2.0, 5.0, 1.0], [0.0, 0.5, 3.0]])


class Solve(co.UserFunction):
    """x = solve(K + diag(theta), b). Its backward cannot be traced, and needs the state."""

    signature = "(n),(n)->(n)"

    def forward(self, ctx, theta, b):
        ctx.state = Factors(scipy.sparse.csc_array(K + np.diag(theta)))
        return ctx.state.solve(b)

    def backward(self, ctx, g):
        adjoint = ctx.state.solve(np.asarray(g), trans="T")
        return -adjoint * ctx.outputs[0], adjoint


def solve_gradient(theta, b):
    """The gradient by theta of the sum of Solve's result."""
    matrix = K + np.diag(theta)
    return -np.linalg.solve(matrix.T, np.ones(3)) * np.linalg.solve(matrix, b)


class Lambda(co.UserFunction):
    """An elementwise op from a function of (ctx, x) and one of (ctx, g)."""

    value: Callable
    gradient: Callable = None
    signature = "()->()"

    def forward(self, ctx, x):
        return self.value(ctx, x)

    def backward(self, ctx, g):
        return self.gradient(ctx, g)


class NoBackward(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx, x):
        return x * 2


class Scale(co.UserFunction):
    signature = "(),()->()"
    nondifferentiable = ("factor",)

    def forward(self, ctx, x, factor):
        return x * factor

    def backward(self, ctx, g):
        return g * ctx.inputs[1], None


class HalfKnown(co.UserFunction):
    """Two outputs, of which only the first has a derivative."""

    signature = "()->(),()"

    def forward(self, ctx, x):
        return x * x, np.exp(x)

    def backward(self, ctx, g, unknown):
        if ctx.has_grad[1]:
            raise co.NotDifferentiableError("output 1 has no derivative.")
        return 2 * ctx.inputs[0] * g


class Positives(co.UserFunction):
    """An output whose size depends on the data."""

    signature = "(n)->(k)"

    def forward(self, ctx, x):
        return x[x > 0]

    def backward(self, ctx, g):
        gradient = np.zeros_like(ctx.inputs[0])
        gradient[ctx.inputs[0] > 0] = g
        return gradient


def remember_input(ctx, x):
    ctx.state = x
    return x * x


STRAIGHT_THROUGH = Lambda(lambda ctx, x: np.floor(x), lambda ctx, g: g)
STATEFUL_SQUARE = Lambda(remember_input, lambda ctx, g: 2 * ctx.state * g)
WRONG_SHAPE = Lambda(lambda ctx, x: x[:1], lambda ctx, g: g)
WRONG_DTYPE = Lambda(lambda ctx, x: x.astype(np.float16), lambda ctx, g: g)
