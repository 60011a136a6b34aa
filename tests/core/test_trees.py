"""Dataclasses and registered classes are containers for transforms."""

import dataclasses
import functools
from collections import namedtuple

import numpy as np
import pytest

import customops as co


@dataclasses.dataclass(frozen=True)
class Model:
    w: np.ndarray
    rate: float = 2.0
    steps: int = 3
    name: str = "model"
    cells: np.ndarray = dataclasses.field(default_factory=lambda: np.array([0, 0]))

    def __post_init__(self):
        assert self.rate > 0
        object.__setattr__(self, "squares", self.w**2)
        object.__setattr__(self, "count", len(self.w))

    @functools.cached_property
    def cubes(self):
        return self.w**3


def loss(m):
    return -m.rate * sum(m.cubes[m.cells].sum() for _ in range(m.steps)) * m.count


def test_the_numbers_of_a_dataclass_are_differentiated_and_the_rest_is_static():
    model = Model(np.array([1.0, 2]))
    assert model.cubes[1] == 8
    g = co.grad(loss)(model)
    assert (g.w.tolist(), g.rate, g.steps, g.name, g.cells) == ([-72, 0], -12, 3, "model", None)
    assert co.jvp(loss, (model,), (g,))[1] == 72**2 + 12**2
    assert co.trace(loss, model)(model) == loss(model)


@pytest.mark.parametrize("use", [lambda m: m.squares.sum(), lambda m: np.sum(m.w * m.squares)])
def test_a_derived_attribute_that_would_go_stale_raises(use):
    with pytest.raises(co.TracingError, match=r"Model\.squares"):
        co.grad(use)(Model(np.ones(2)))


def test_an_object_that_is_passed_as_it_is_keeps_its_derived_attributes():
    model = Model(np.array([1.0, 2]))
    assert co.vmap(lambda x, m: x @ m.squares, (0, None))(np.eye(2), model).tolist() == [1, 4]


def test_an_int_in_a_float_field_is_refused():
    with pytest.raises(co.InputError, match=r"\.rate has dtype int"):
        co.grad(loss)(Model(np.ones(2), rate=2))


def test_a_carry_keeps_its_static_fields():
    @dataclasses.dataclass(slots=True)
    class State:
        x: float
        n: int = 0

    def run(x, increment):
        return co.scan(lambda s, _: (State(s.x * x, s.n + increment), None), State(x), length=2)[
            0
        ].x

    assert co.grad(run)(2.0, 0) == 12
    with pytest.raises(co.InputError, match="static fields"):
        co.grad(run)(2.0, 1)


def test_a_registered_class():
    class Quantity:
        def __init__(self, value, unit):
            self.value, self.unit = value, unit

    co.register_container(Quantity, lambda q: ([q.value], q.unit), lambda u, v: Quantity(*v, u))
    g = co.grad(lambda q: q.value**2)(Quantity(3.0, "m"))
    assert (g.value, g.unit) == (6, "m")


def test_a_dict_that_is_its_own_attributes():
    class Attributes(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    assert co.grad(lambda p: p.w**2)(Attributes(w=3.0)).w == 6


def test_named_tuples_are_matched_by_name():
    AB, BA, AC = (namedtuple("Pair", names) for names in ("a b", "b a", "a c"))

    def chosen(other):
        return co.trace(lambda x: co.cond(x > 0, lambda: AB(x, -x), lambda: other(x, 2 * x)).a, 1.0)

    assert chosen(BA)(-1.0) == -2
    with pytest.raises(co.InputError, match="fields"):
        chosen(AC)
