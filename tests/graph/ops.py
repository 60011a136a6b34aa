"""User ops and helpers for the tests of graphs."""

import collections
import io

import numpy as np

import customops as co

calls = collections.Counter()


@co.register("graph_tests.softplus")
class Softplus(co.UserFunction):
    beta: float = 1.0
    signature = "()->()"

    def forward(self, ctx, x):
        return np.logaddexp(0, self.beta * x) / self.beta

    def backward(self, ctx, g):
        return -g * np.expm1(-self.beta * ctx.outputs[0])


@co.register("graph_tests.counted")
class Counted(co.UserFunction):
    """2 * x, which counts its runs."""

    key: str = ""
    signature = "()->()"

    def forward(self, ctx, x):
        calls[self.key] += 1
        return 2 * x

    def backward(self, ctx, g):
        return 2 * g


@co.register("graph_tests.strict_log")
class StrictLog(co.UserFunction):
    """A logarithm that refuses anything outside its domain, as a solver might."""

    signature = "()->()"

    def forward(self, ctx, x):
        if np.any(x <= 0):
            raise ValueError("not positive")
        return np.log(x)

    def backward(self, ctx, g):
        return g / ctx.inputs[0]


@co.register("graph_tests.solve")
class Solve(co.UserFunction):
    """A solver whose backward reads state, and so cannot be traced."""

    signature = "(n,n),(n)->(n)"

    def forward(self, ctx, a, b):
        calls["factor"] += 1
        ctx.state = np.linalg.inv(a)
        return ctx.state @ b

    def backward(self, ctx, g):
        grad_b = ctx.state.T @ g
        return -np.outer(grad_b, ctx.outputs[0]), grad_b


@co.register("graph_tests.positives")
class Positives(co.UserFunction):
    """An op whose output size depends on the data."""

    signature = "(n)->(k)"

    def forward(self, ctx, x):
        return x[x > 0]

    def backward(self, ctx, g):
        (x,) = ctx.inputs
        grad = np.zeros(x.shape, x.dtype)
        grad[np.asarray(x) > 0] = g
        return grad


class NoBackward(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx, x):
        return x + 1


def op_names(graph):
    return [node.op_name for node in graph.ordered_ops()]


def reloaded(graph):
    file = io.BytesIO()
    co.save(graph, file)
    return co.load(file)
