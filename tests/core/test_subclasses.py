"""Subclasses of dict, list and tuple, whose attributes show their items."""

import collections

import numpy as np
import pytest

import customops as co


class OwnNamespace(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Lookup(dict):
    __getattr__ = dict.__getitem__


class Mirrored(dict):
    def __init__(self, w, note):
        super().__init__(w=w)
        self.w, self.note = w, note


class Derived(dict):
    def __init__(self, v):
        super().__init__(v=v)
        self.w = 1 * v


class Scaled(list):
    def __init__(self, items, scale=1.0):
        super().__init__(items)
        self.scale = scale

    w = property(lambda self: self[0] * self.scale)


class Doubling(collections.namedtuple("Doubling", "w")):
    def __new__(cls, half):
        return super().__new__(cls, 2 * half)


class Padded(tuple):
    def __new__(cls, w):
        return super().__new__(cls, (w, 0.0))

    w = property(lambda self: self[0])


def square(p):
    return p.w**2


def first(p):
    return next(iter(p.values() if isinstance(p, dict) else p))


@pytest.mark.parametrize(
    "p",
    [
        *(OwnNamespace(w=3.0), Lookup(w=3.0), Mirrored(3.0, "a"), Mirrored(np.array(3.0), "a")),
        *(Derived(np.array(3.0)), Scaled([3.0]), Doubling(1.5), Padded(3.0)),
    ],
    ids=lambda p: type(p).__name__,
)
def test_an_attribute_follows_its_item(p):
    for f in (square, co.jit(square, "numpy")):
        gradient = co.grad(f)(p)
        assert type(gradient) is type(p) and first(gradient) == 6
    assert co.jvp(square, (p,), (p,)) == (9, 18)


def test_an_attribute_of_its_own_is_a_constant():
    compiled = co.jit(square, "numpy")
    for scale in (2.0, 5.0):
        assert co.grad(compiled)(Scaled([3.0], scale)) == [6 * scale**2]


def test_a_constructor_does_not_change_the_gradient():
    class Positive(dict):
        def __init__(self, w):
            super().__init__(w=abs(w))
            self.rate = 0.1

    assert co.grad(lambda p: -p["w"])(Positive(3.0)) == {"w": -1}


def test_a_view_of_an_item_raises():
    p = Mirrored(np.ones((2, 2)), "a")
    p.transposed = p.w.T
    assert co.grad(lambda p: np.sum(p.w))(p)["w"].all()
    with pytest.raises(co.TracingError, match=r"Mirrored\.transposed was computed outside"):
        co.grad(lambda p: np.sum(p.transposed))(p)


AB, BA = collections.namedtuple("AB", "a b"), collections.namedtuple("BA", "b a")


def test_named_tuples_are_matched_by_name():
    def f(x):
        chosen = co.cond(x > 0, lambda: AB(a=x, b=2 * x), lambda: BA(a=3 * x, b=4 * x))
        return co.scan(lambda c, _: (BA(a=2 * c.a, b=c.b), None), chosen, length=2)[0].a

    assert co.grad(co.trace(f, 1.0))(-1.0) == 12
    np.testing.assert_array_equal(co.vmap(f)(np.array([-1.0, 1])), [-12, 4])
