"""Shipped bugs in functions of one, two or three numbers. The pairs are model-labelled."""

import numpy as np
from customops.core.domains import integers, interval, positive
from scipy import special

import customops as co
from tests.checks.shipped.pairs import BINARY, Pair, pair, slopes
from tests.checks.zoo import within

FIRST = co.Checks(order=1)


def nonzero(x):
    return np.where(x == 0, 1, x)


def sinc_slope(x):
    t = np.pi * x
    series = -t / 3 * (1 - t * t / 10 * (1 - t * t / 28 * (1 - t * t / 54)))
    return np.pi * np.where(abs(t) < 0.1, series, (np.cos(t) - np.sinc(x)) / nonzero(t))


def cancelling_sinc_slope(x):
    t = np.pi * nonzero(x)
    return np.where(x == 0, 0, np.pi * (np.cos(t) / t - np.sin(t) / t**2))


def bessel_slope(x):
    return (special.i0(x) + special.iv(2, x)) / 2


def logit_loss(x, y):
    return np.logaddexp(0, x) - x * y


def kinked_sigmoid(x):
    return (x > 0) - np.sign(x) * special.expit(-abs(x))


def power_slopes(x, y):
    by_base = np.where(y == 0, 0, y * x ** (y - 1))
    return by_base, np.where(x == 0, 0, x**y * np.log(nonzero(x)))


def gamma_density(log_power):
    return lambda g, x, y: (None, g * np.exp(log_power(x - 1, y) - y - special.gammaln(x)))


def huber(x, y):
    d = abs(x - y)
    return np.where(d < 1.5, d * d / 2, 1.5 * d - 1.125)


def opposite(g):
    return g, -g


class Elu(co.UserFunction):
    alpha: float = 1.0
    signature = "()->()"

    def forward(self, ctx, x):
        return np.where(x > 0, x, self.alpha * np.expm1(np.minimum(x, 0)))

    def backward(self, ctx, g):
        (x,) = ctx.inputs
        return g * np.where(x > 0, 1, self.alpha * np.exp(np.minimum(x, 0)))


class EluByOutput(Elu):
    def backward(self, ctx, g):
        (y,) = ctx.outputs
        return g * np.where(y > 0, 1, y + self.alpha)


class Leaky(co.UserFunction):
    slope: float = 0.2
    signature = "()->()"

    def forward(self, ctx, x):
        return np.where(x > 0, x, self.slope * x)

    def backward(self, ctx, g):
        return np.where(ctx.inputs[0] > 0, g, self.slope * g)


class LeakyByOutput(Leaky):
    def backward(self, ctx, g):
        return np.where(ctx.outputs[0] > 0, g, self.slope * g)


class LeakyWithFixedSlope(Leaky):
    def backward(self, ctx, g):
        return np.where(ctx.inputs[0] > 0, g, 0.01 * g)


class ClippedLogLoss(co.UserFunction):
    """The logarithm is cut off at -100, so the loss is flat below exp(-100)."""

    signature = "()->()"
    checks = co.Checks({"p": interval(0, 1)}, ("float64",))

    def forward(self, ctx, p):
        return -np.maximum(np.log(p), -100)

    def backward(self, ctx, g):
        (p,) = ctx.inputs
        return np.where(np.log(p) > -100, -g / p, 0)


class LogLossWithItsOwnGuard(ClippedLogLoss):
    def backward(self, ctx, g):
        return -g / np.maximum(ctx.inputs[0], 1e-12)


PAIRS = {
    "erf as sign times a function of abs": slopes(
        "tinygrad/tinygrad#17861",
        lambda x: special.erf(x),
        lambda x: np.sign(x) ** 2 * np.exp(-x * x) * 2 / np.pi**0.5,
        lambda x: np.exp(-x * x) * 2 / np.pi**0.5,
    ),
    "softplus at zero": slopes(
        "jax-ml/jax#2107", lambda x: np.logaddexp(0, x), kinked_sigmoid, special.expit
    ),
    "logistic loss at a zero logit": pair(
        "pytorch/pytorch#2298",
        BINARY,
        logit_loss,
        lambda g, x, y: (g * (kinked_sigmoid(x) - y), -g * x),
        lambda g, x, y: (g * (special.expit(x) - y), -g * x),
    ),
    "logaddexp of equal inputs": pair(
        "keras-team/keras#23616",
        BINARY,
        lambda x, y: np.logaddexp(x, y),
        lambda g, x, y: (
            g * (kinked_sigmoid(x - y) + (x == y)),
            g * kinked_sigmoid(y - x),
        ),
        lambda g, x, y: (g * special.expit(x - y), g * special.expit(y - x)),
    ),
    "xlogy masked at zero": pair(
        "pytorch/pytorch#80770",
        BINARY,
        lambda x, y: special.xlogy(x, y),
        lambda g, x, y: (g * special.xlogy(x != 0, y), g * x / y),
        lambda g, x, y: (g * np.log(y), g * x / np.where(x == 0, 1, y)),
        checks=within(y=positive),
    ),
    "bessel i1 at zero": slopes(
        "tensorflow/tensorflow#120578",
        lambda x: special.i1(x),
        lambda x: special.i0(x) - special.i1(x) / nonzero(x),
        bessel_slope,
        checks=co.Checks({"x": interval(-30, 30)}, order=1),
    ),
    "ldexp passes zero through": pair(
        "jax-ml/jax#37992",
        BINARY,
        lambda x, y: np.ldexp(x, y),
        lambda g, x, y: (np.where(x == 0, g, np.ldexp(g, y)), None),
        lambda g, x, y: (np.ldexp(g, y), None),
        checks=co.Checks({"y": integers(-4, 5)}, order=1),
    ),
    "sinc at zero": slopes(
        "tensorflow/tensorflow#127226",
        lambda x: np.sinc(x),
        lambda x: (np.cos(np.pi * x) - np.sinc(x)) / x,
        sinc_slope,
        checks=FIRST,
    ),
    "sinc beside zero": slopes(
        "jax-ml/jax#40629", lambda x: np.sinc(x), cancelling_sinc_slope, sinc_slope, checks=FIRST
    ),
    "power by its exponent at a zero base": pair(
        "pytorch/pytorch#27134",
        BINARY,
        lambda x, y: x**y,
        lambda g, x, y: (g * power_slopes(x, y)[0], g * x**y * np.log(x)),
        lambda g, x, y: tuple(g * slope for slope in power_slopes(x, y)),
        checks=co.Checks({"y": interval(1, 4)}, order=1),
    ),
    "fractional power at zero": slopes(
        "coin-or/CppAD#92",
        lambda x: x**1.875,
        lambda x: 1.875 * x**1.875 / x,
        lambda x: 1.875 * x**0.875,
        checks=within(x=positive),
    ),
    "zeroth power of zero": pair(
        "johnhenry/mallory#74",
        BINARY,
        lambda x, y: x ** y.astype(x.dtype),
        lambda g, x, y: (g * y * x ** (y - 1.0), None),
        lambda g, x, y: (g * y * x ** np.maximum(y - 1.0, 0), None),
        checks=co.Checks({"y": integers(0, 4)}, order=1),
    ),
    "incomplete gamma at the end of its domain": pair(
        "tensorflow/tensorflow#123578",
        BINARY,
        lambda x, y: special.gammainc(x, y),
        gamma_density(lambda a, y: a * np.log(y)),
        gamma_density(special.xlogy),
        nondifferentiable=("x",),
        checks=co.Checks({"x": interval(0.5, 20), "y": positive}, order=1),
    ),
    "relative entropy at a zero target": pair(
        "google-deepmind/optax#1786",
        BINARY,
        lambda x, y: np.where(x == 0, 0, x * x * (np.log(abs(x)) - y)),
        lambda g, x, y: (g * x * (2 * np.log(abs(x)) + 1 - 2 * y), -g * x * x),
        lambda g, x, y: (g * x * (2 * np.log(abs(nonzero(x))) + 1 - 2 * y), -g * x * x),
        checks=FIRST,
    ),
    "abs divides by itself": slopes(
        "autodiff/autodiff#130", lambda x: abs(x), lambda x: x / abs(x), np.sign
    ),
    "asinh squares a large input": slopes(
        "jax-ml/jax#40634",
        lambda x: np.arcsinh(x),
        lambda x: 1 / np.sqrt(x * x + 1),
        lambda x: 1 / np.hypot(x, 1),
    ),
    "expm1 from its output": slopes(
        "jax-ml/jax#39794", lambda x: np.expm1(x), lambda x: np.expm1(x) + 1, np.exp, strict=True
    ),
    "logistic loss of a confident logit": slopes(
        "pytorch/pytorch#195677",
        lambda x: np.logaddexp(0, -x),
        lambda x: special.expit(x) - 1,
        lambda x: -special.expit(-x),
        strict=True,
    ),
    "steep sigmoid overflows": slopes(
        "jeshraghian/snntorch#427",
        lambda x: special.expit(25 * x),
        lambda x: 25 * np.exp(-25 * x) / (1 + np.exp(-25 * x)) ** 2,
        lambda x: 25 * special.expit(25 * x) * special.expit(-25 * x),
    ),
    "elu masks an overflow": slopes(
        "huggingface/candle#2328",
        lambda x: np.where(x > 0, x, np.expm1(x)),
        lambda x: (x > 0) + (x <= 0) * np.exp(x),
        lambda x: np.exp(np.minimum(x, 0)),
    ),
    "elu with a negative alpha": Pair("pytorch/pytorch#47671", EluByOutput, Elu),
    "leaky relu with a negative slope": Pair("pytorch/pytorch#33639", LeakyByOutput, Leaky),
    "leaky relu ignores its slope": Pair(
        "deeplearning4j/deeplearning4j#8178", LeakyWithFixedSlope, Leaky
    ),
    "log loss with two different guards": Pair(
        "pytorch/pytorch#103316", LogLossWithItsOwnGuard, ClippedLogLoss
    ),
    "remainder of a negative number": pair(
        "jax-ml/jax#11466",
        BINARY,
        lambda x, y: np.fmod(x, y),
        lambda g, x, y: (g, -g * np.floor(x / y)),
        lambda g, x, y: (g, -g * np.round((x - np.fmod(x, y)) / y)),
        checks=within(y=interval(0.5, 4)),
    ),
    "maximum of equal inputs": pair(
        "Theano/Theano#6470",
        BINARY,
        lambda x, y: np.maximum(x, y),
        lambda g, x, y: (g * (x >= y), g * (y >= x)),
        lambda g, x, y: (g * (x >= y), g * (y > x)),
    ),
    "two clamps at zero": pair(
        "pytorch/pytorch#20679",
        BINARY,
        lambda x, y: np.maximum(x, 0) + y * np.minimum(x, 0),
        lambda g, x, y: (g * ((x >= 0) + y * (x <= 0)), g * np.minimum(x, 0)),
        lambda g, x, y: (g * np.where(x >= 0, 1, y), g * np.minimum(x, 0)),
        checks=within(y=interval(0.1, 0.9)),
    ),
    "huber thresholds the signed difference": pair(
        "BobMcDear/attorch#13",
        BINARY,
        huber,
        lambda g, x, y: opposite(g * np.minimum(x - y, 1.5)),
        lambda g, x, y: opposite(g * np.clip(x - y, -1.5, 1.5)),
    ),
    "huber ignores its cotangent": pair(
        "chainer/chainer#1175",
        BINARY,
        huber,
        lambda g, x, y: opposite(np.clip(x - y, -1.5, 1.5)),
        lambda g, x, y: opposite(g * np.clip(x - y, -1.5, 1.5)),
    ),
    "affine map adds its offset to the gradient": pair(
        "aesara-devs/aesara#660",
        "()->()",
        lambda x: 4 * x + 5,
        lambda g, x: 4 * g + 5,
        lambda g, x: 4 * g,
    ),
}
