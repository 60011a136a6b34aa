"""An op as a value: attributes, immutability, equality, pickling and its settings."""

import copy
import dataclasses
import functools
import inspect
import pickle
from typing import Any, ClassVar

import numpy as np
import pytest

import customops as co


class Scale(co.UserFunction):
    factor: Any = 2.0
    tag: str = ""
    unit: ClassVar[str] = "m"
    signature = "()->()"

    def forward(self, ctx, x):
        return self.factor * x

    def backward(self, ctx, g):
        return self.factor * g


class Derived(co.UserFunction):
    n: int
    weights: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        if self.n < 0:
            raise ValueError("n is negative")
        self.n = int(self.n)
        self.ramp = np.arange(self.n)

    @functools.cached_property
    def table(self):
        return lambda: self.ramp  # cannot be pickled

    def forward(self, ctx, x):
        return x * self.table()


def test_attributes_are_constructor_arguments():
    assert Scale(3.0, "a") == Scale(tag="a", factor=3.0)
    assert repr(Scale(3.0)) == "Scale(factor=3.0, tag='')"
    assert list(inspect.signature(Scale).parameters) == ["factor", "tag"]


def test_a_subclass_inherits_attributes_and_may_change_a_default():
    class Shifted(Scale):
        factor = 5.0
        shift: float

    assert repr(Shifted(shift=1.0)) == "Shifted(factor=5.0, tag='', shift=1.0)"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Scale(beta=1), "no attribute 'beta'"),
        (lambda: Scale(1, "", 3), "got 3 arguments"),
        (lambda: Scale(1, factor=1), "given twice"),
        (lambda: Derived(), "'n' needs a value"),
    ],
)
def test_a_wrong_constructor_call_says_what_is_wrong(build, message):
    with pytest.raises(co.InputError, match=message):
        build()


def test_post_init_validates_and_assigns():
    assert Derived(np.int64(3)) == Derived(3)
    with pytest.raises(ValueError, match="n is negative"):
        Derived(-1)


def test_assigning_in_a_hook_points_to_ctx_state():
    class Remembers(co.UserFunction):
        def forward(self, ctx, x):
            self.last = x

    with pytest.raises(co.ImmutableError, match=r"Remembers\.forward.*ctx\.state"):
        Remembers()(1.0)
    with pytest.raises(AttributeError):
        del Scale().factor


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (1, 1.0),
        (1, True),
        (0.0, -0.0),
        ((1, 2), [1, 2]),
        (np.float32(1), np.float64(1)),
        (np.ones(2), np.ones((1, 2))),
        (np.ones(2), np.ones(2, "float32")),
        ({"a": 1}, {"a": 1.0}),
        (np.dtype("float32"), "float32"),
        (lambda: 0, lambda: 0),
    ],
)
def test_attributes_differ_by_type_or_by_bits(a, b):
    assert Scale(a) != Scale(b)
    assert Scale(a) == Scale(copy.deepcopy(a))
    assert hash(Scale(a)) == hash(Scale(copy.deepcopy(a)))


def test_nan_equals_itself_and_dict_order_does_not_matter():
    assert Scale(float("nan")) == Scale(float("nan"))
    assert Scale({"a": 1, "b": 2}) == Scale({"b": 2, "a": 1})


def test_arrays_and_containers_are_cut_loose_from_the_caller():
    array, items = np.ones(2), [1]
    op = Scale({"array": array, "items": items})
    array[0] = 5
    items.append(2)
    assert op == Scale({"array": np.ones(2), "items": [1]})
    with pytest.raises(ValueError, match="WRITEABLE"):
        op.factor["array"].setflags(write=True)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda op: pickle.loads(pickle.dumps(op))])
def test_a_copy_drops_cached_properties_and_stays_frozen(clone):
    op = Derived(3)
    op(1.0)
    twin = clone(op)
    assert twin == op and "table" not in vars(twin) and not twin.ramp.flags.writeable
    np.testing.assert_array_equal(twin(2.0), [0, 2, 4])


@pytest.mark.parametrize("name", ["signature", "version", "keeps", "checks", "batch"])
def test_an_attribute_may_not_be_named_like_a_setting_or_a_hook(name):
    with pytest.raises(co.DefinitionError, match=name):
        type("Bad", (co.UserFunction,), {"__annotations__": {name: int}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"signature": "(n)"}, "malformed"),
        ({"signature": "(n m)->()"}, "malformed"),
        ({"signature": "(),()->()"}, "has 2 inputs, but forward takes 1"),
        ({"keeps": ("input",)}, "keeps may list"),
        ({"nondifferentiable": ("y",)}, "names 'y'"),
        ({"checks": co.Checks(domain={"y": co.domains.positive})}, "names 'y'"),
        ({"checks": {}}, "must be a co.Checks"),
        ({"version": "2"}, "version must be"),
    ],
)
def test_a_malformed_setting_is_named(settings, message):
    with pytest.raises(co.DefinitionError, match=f"Bad.*{message}"):
        type("Bad", (Scale,), settings)()(1.0)


@pytest.mark.parametrize(
    "build",
    [
        lambda: co.Checks(domain={"x": "positive"}),
        lambda: co.Checks(dtypes=("int32",)),
        lambda: co.Checks(order=3),
        lambda: co.Checks(rtol=0),
        lambda: co.domains.interval(1, 1),
        lambda: co.domains.integers(0.5, 2),
        lambda: co.domains.index(3),
    ],
)
def test_malformed_checks_raise(build):
    with pytest.raises(co.DefinitionError):
        build()


def test_a_setting_may_depend_on_the_attributes():
    class Total(co.UserFunction):
        rank: int

        @property
        def signature(self):
            return f"({','.join('ab'[: self.rank])})->()"

        def forward(self, ctx, x):
            return x.sum()

    assert Total(1)(np.ones((2, 3))).tolist() == [3, 3]
    assert Total(2)(np.ones((2, 3))) == 6


def test_a_tensor_cannot_reach_an_op_through_an_attribute_or_a_closure():
    class Applies(co.UserFunction):
        function: Any

        def forward(self, ctx, x):
            return self.function(x)

    for f in (
        lambda w: Scale([w])(1.0),
        lambda w: Applies(lambda x: w * x)(1.0),
        lambda w: Applies(lambda x: w * x)(w),
    ):
        with pytest.raises(co.TracingError, match="Pass it as an input"):
            co.grad(f)(2.0)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("non_differentiable", "nondifferentiable"),
        ("vectorised", "vectorized"),
        ("serialise", "serialize"),
    ],
)
def test_a_misspelt_setting_or_hook_is_not_ignored(name, meant):
    with pytest.raises(co.DefinitionError, match=meant):
        type("Op", (co.UserFunction,), {name: ("w",)})
