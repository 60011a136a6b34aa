"""A short way to write the many small ops on which the verifier is tested."""

import numpy as np

import customops as co

COMPLEX = co.Checks(dtypes=("complex64", "complex128"))
DOUBLE = co.Checks(dtypes=("float64",))


def make(signature, f, vjp, **body):
    """An op from `f(*inputs)` and `vjp(*cotangents, *inputs)`. Its inputs are x, y and z."""
    count = f.__code__.co_argcount if hasattr(f, "__code__") else 1
    forward = [
        lambda self, ctx, x: f(x),
        lambda self, ctx, x, y: f(x, y),
        lambda self, ctx, x, y, z: f(x, y, z),
    ][count - 1]
    hooks = {"forward": forward, "backward": lambda self, ctx, *gs: vjp(*gs, *ctx.inputs)}
    return type("Op", (co.UserFunction,), {"signature": signature} | hooks | body)


def unary(f, slope, **body):
    return make("()->()", f, lambda g, x: g * slope(x), **body)


def sine(vjp, **body):
    return make("()->()", np.sin, vjp, **body)


def within(**domains):
    return co.Checks(domain=domains)


def normal(*shapes):
    """An `examples` hook."""
    return lambda self, rng: [tuple(rng.normal(size=shape) for shape in shapes)]


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def scattered(x, index, values):
    return co.at(np.zeros(x.shape, x.dtype))[index].add(values)


def unstrided(x):
    """What C code sees if it takes the data pointer and assumes C order."""
    steps = np.empty(x.shape, x.dtype).strides
    return np.lib.stride_tricks.as_strided(x, x.shape, steps).copy()
