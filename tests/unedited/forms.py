"""Functions in plain NumPy, in each form that `co.traceable` has to reach."""

import dataclasses
import functools
import math
from collections import namedtuple
from math import exp

import numpy
import numpy as np
import scipy.linalg as sla
import scipy.stats
from numpy import r_, zeros
from scipy.special import logsumexp

GRID = np.linspace(0.1, 1, 3)
calls = 0


def pair(a, b):
    return np.array([a * b, a + b])


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


@logged
def decorated(x):
    return np.array([x[0], x[1] ** 2]).sum()


@np.vectorize
def ramp(t):
    return math.sqrt(t) if t > 0.5 else t * t


@dataclasses.dataclass
class Spring:
    k: float
    scale: dataclasses.InitVar[float] = 2.0
    load: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))

    def __post_init__(self, scale):
        self.matrix = np.array([[self.k, -self.k], [-self.k, scale * self.k]])

    @property
    def row(self):
        return np.array([self.k, 1.0])

    @functools.cached_property
    def root(self):
        return math.sqrt(self.k)


class Vector:
    def __init__(self, *parts):
        self.__parts = np.array(parts, dtype=float)

    def __add__(self, other):
        return Vector(*np.array([a + b for a, b in zip(self.__parts, other.__parts, strict=True)]))

    def __rmul__(self, factor):
        return Vector(*(float(factor) * self.__parts))

    def __getitem__(self, i):
        return math.sin(self.__parts[i])

    def __call__(self):
        return np.asarray(self.__parts).sum()

    @classmethod
    def twice(cls, x):
        return cls(x, x)

    @staticmethod
    def length(a, b):
        return math.hypot(a, b)


class Shifted(Vector):
    def __init__(self, *parts):
        super().__init__(*(np.array(parts) + 1))


def form_spellings(x):
    import numpy as local
    from numpy import ones as filled

    a, b, c, d = zeros(3), numpy.empty(3), local.eye(3), filled(3)
    a[0], b[:], c[0, 1], d[1:] = x[0], x**2, x[1], x[:2]
    return a @ c @ (b * d)


def form_helpers(x):
    mapped = sum(map(decorated, [x, 2 * x]))
    return pair(x[0], x[1]).prod() + mapped + functools.partial(pair, x[2])(x[0]).sum()


def form_math(x):
    y = math.sin(x[0]) + exp(x[1]) + math.log(x[2], 3) + float(x[0]) * math.erf(x[1])
    return y + math.fsum(x) * math.floor(9 * x[2]) + x[1].item() * int(5 * x[0]) + x.tolist()[2]


def form_methods_of_arrays(x):
    return GRID.dot(x) + np.outer(GRID, GRID).dot(x)[1] + GRID.clip(x[0], x[2]).sum()


def form_questions(x):
    assert isinstance(x, np.ndarray) and type(x) is np.ndarray and not isinstance(x, float)
    assert isinstance(x[0], float) and np.isscalar(x[0]) and not np.isscalar(x)
    return np.asarray(x, dtype=float).sum() * np.float64(x[0]) * x.astype(float)[1]


def form_arrays_from_constants(x):
    made = [GRID.copy(), np.sin(GRID), GRID * 2, -GRID, np.ndarray(3), np.zeros_like(x)]
    picked = GRID[[0, 1, 2]]
    for a in [*made, picked, np.random.default_rng(0).normal(size=3), np.kron(GRID, [1.0])]:
        a[:] = 1
        a[1:] *= x[:2]
        x = x * a
    return x.sum()


def form_lists(x):
    total = np.sum([x[0], x[1] * x[2]]) + np.linalg.det([[x[0], 1], [2, x[1]]])
    return total + np.concatenate([[x[0]], GRID, [x[1], 1]]) @ np.arange(6) + np.max([x[0], x[2]])


def form_concatenators(x):
    return r_[x[0], 0:2, x].cumsum()[-2] + (np.c_[x, GRID, x**2] @ x).sum()


def form_ignored_arguments(x):
    padded = np.pad(GRID, 1, constant_values=x[0])
    return padded @ np.full(5, x[1]) + np.full_like(GRID, x[2]).sum() + np.arange(x[0], 3).sum()


def form_dataclass(x):
    spring = Spring(x[0])
    spring.load[1] = x[1]
    return spring.row @ spring.matrix @ spring.load * spring.root


def form_classes(x):
    v = Vector(x[0], 1) + x[1] * Vector.twice(x[2]) + Shifted(x[0], x[1])
    return v[0] + v() + Vector.length(x[0], x[1])


def form_closures_and_generators(x):
    def rows():
        for t in x:
            yield np.array([t, scale(t)])

    scale = lambda t: math.cos(t * x[0])  # noqa: E731
    Point = namedtuple("Point", "a b")
    point = Point(np.zeros(2), np.array(list(rows())))
    point.a[:] = point.b.sum(0)
    return np.fromiter((t * t for t in point.a), float).sum()


def form_global(x):
    global calls
    calls += 1
    return np.array([x[0]])[0]


def form_vectorize(x):
    closed = np.vectorize(lambda t: t * x[0] if t > 0.5 else x[1])
    return ramp(x).sum() + closed(GRID).sum() + np.fromfunction(lambda i: i * x[2], (3,)).sum()


def form_scipy(x):
    matrix = np.diag(x) + 0.1
    y = sla.cho_solve(sla.cho_factor(matrix), GRID)
    return logsumexp([y[0], y[1]]) + scipy.stats.norm.logpdf(1.0, x[0], x[1]) + sla.norm(np.ones(2))
