"""What an op holds beside its declared values: derived data, and objects that can change."""

import collections
import dataclasses
import functools
import pickle
import types
from typing import Any

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import customops as co


class Times(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx, x):
        return x * float(self.factor())

    def backward(self, ctx, g):
        return g * float(self.factor())


def closure(w):
    return lambda: w


def factorized(w):
    return scipy.sparse.linalg.splu(scipy.sparse.csc_array([[w]]))


FORMS = {
    "float": (float, lambda held: held),
    "array": (np.array, lambda held: held),
    "sparse": (lambda w: scipy.sparse.csr_array([[w]]), lambda held: held[0, 0]),
    "closure": (closure, lambda held: held()),
    "opaque": (factorized, lambda held: held.U[0, 0]),
}


@co.register("tests.from_file")
class FromFile(Times):
    path: str
    form: str = "float"

    def __post_init__(self):
        self.held = FORMS[self.form][0](float(np.loadtxt(self.path)))

    def factor(self):
        return FORMS[self.form][1](self.held)


class Lazy(Times):
    path: str

    @functools.cached_property
    def held(self):
        return float(np.loadtxt(self.path))

    def factor(self):
        return self.held


def two_and_five(make, folder):
    ops = []
    for w in (2, 5):
        np.savetxt(folder / "w.txt", [w])
        ops.append(make(str(folder / "w.txt")))
        ops[-1](1.0)
    return ops


@pytest.mark.parametrize("form", [*FORMS, None])
def test_ops_with_equal_attributes_and_other_data_stay_apart(form, tmp_path):
    a, b = two_and_five(functools.partial(FromFile, form=form) if form else Lazy, tmp_path)
    graph = co.trace(lambda x: a(x) + 10 * b(x), 1.0)
    assert a != b and co.grad(graph)(1.0) == graph.compile()(1.0) == 52
    assert (type(b)(*list(b.serialize().values())) == b) == (form != "opaque")


def test_the_bridges_keep_them_apart(tmp_path):
    import jax

    torch = pytest.importorskip("torch")
    ops = two_and_five(FromFile, tmp_path)
    for native in (False, True):
        assert [jax.grad(co.to_jax(op, native=native))(1.0) for op in ops] == [2, 5]
    assert [torch.func.grad(co.to_torch(op))(torch.ones(())) for op in ops] == [2, 5]


def test_data_that_would_not_come_back_is_not_saved(tmp_path):
    a, b = two_and_five(FromFile, tmp_path)
    assert co.from_dict(co.to_dict(b)) == b
    with pytest.raises(co.SerializationError, match="'held' would come back with another value"):
        co.to_dict(a)


@co.register("tests.radians")
class Radians(Times):
    w: Any = 90.0
    size: Any = 1

    def __post_init__(self):
        if isinstance(self.w, list):
            self.w[0] = np.radians(self.w[0])
        else:
            self.w = np.radians(self.w)

    def factor(self):
        return np.sum(self.w)


@co.register("tests.radians_by_hand")
class RadiansByHand(Radians):
    def serialize(self):
        return {"w": self.w}


@co.register("tests.radians_undone")
class RadiansUndone(Radians):
    @classmethod
    def deserialize(cls, state, version):
        return cls(np.degrees(state["w"]))


@pytest.mark.parametrize(
    "op", [Radians(), Radians([90.0]), Radians(np.array([90.0])), RadiansByHand(), RadiansUndone()]
)
def test_post_init_is_not_applied_twice(op, tmp_path):
    co.save(co.trace(pickle.loads(pickle.dumps(op)), 1.0), tmp_path / "graph.cops")
    assert co.grad(co.load(tmp_path / "graph.cops"))(1.0) == pytest.approx(np.pi / 2)


def test_nor_when_a_named_size_gets_its_value():
    graph = co.trace(lambda x: Radians(90.0, x.shape[0])(x), co.Spec(("n",)))
    assert graph(np.ones(2)) == pytest.approx(np.pi / 2)


@co.register("tests.jittered")
class Jittered(Radians):
    def __post_init__(self):
        self.w = self.w + np.random.default_rng().uniform(1, 2)


def test_an_attribute_that_no_argument_gives_again_is_refused():
    with pytest.raises(co.SerializationError, match="'w' would come back"):
        co.to_dict(Jittered())


class Holder(co.UserFunction):
    held: Any
    read: Any
    signature = "(n)->(n)"

    def forward(self, ctx, x):
        return self.read(self.held) @ x

    def backward(self, ctx, g):
        return self.read(self.held).T @ g


Named = collections.namedtuple("Named", "w")
Record = dataclasses.make_dataclass("Record", ["w"])
Slotted = dataclasses.make_dataclass("Slotted", ["w"], frozen=True, slots=True)
HOLDERS = {
    "named tuple": (Named, lambda held: held.w),
    "list in a named tuple": (lambda w: Named([w]), lambda held: held.w[0]),
    "dataclass": (Record, lambda held: held.w),
    "slots": (Slotted, lambda held: held.w),
    "namespace": (lambda w: types.SimpleNamespace(w=w), lambda held: held.w),
    "ordered dict": (lambda w: collections.OrderedDict(w=w), lambda held: held["w"]),
    "nested": (lambda w: [Record(Record(w))], lambda held: held[0].w.w),
    "subclass": (lambda w: w.view(np.recarray), np.asarray),
}


@pytest.mark.parametrize("batch", [lambda f: f, co.vmap], ids=["rows", "vmap"])
@pytest.mark.parametrize("name", HOLDERS)
def test_an_array_that_changes_before_the_pullback_has_no_effect(name, batch):
    w = np.array([[1.0, 2], [3, 4]])
    op = Holder(HOLDERS[name][0](w), HOLDERS[name][1])
    _, pullback = co.vjp(batch(op), np.ones((3, 2)))
    w *= 10
    np.testing.assert_array_equal(pullback(np.ones((3, 2)))[0], [[4, 6]] * 3)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia"])
def test_each_step_keeps_the_sparse_matrix_that_it_saw(layout):
    matrix = scipy.sparse.csr_array([[1.0, 2], [0, 1]]).asformat(layout)
    op = Holder(matrix, lambda held: held)

    def steps(x):
        x = op(x)
        matrix.data *= 3
        return np.sum(op(x))

    np.testing.assert_array_equal(co.grad(steps)(np.ones(2)), [3, 15])
    np.testing.assert_array_equal(co.grad(steps)(np.ones(2)), [27, 135])


def test_a_number_may_change_between_steps_and_a_counter_stays_the_callers():
    class Counting(Times):
        state: Any

        def factor(self):
            self.state.calls += 1
            return self.state.w

    op = Counting(state := types.SimpleNamespace(w=2.0, calls=0))
    assert co.grad(op)(1.0) == 2 and state.calls == 2
    _, pullback = co.vjp(op, 1.0)
    state.w = 5.0
    assert pullback(1.0) == (2,) and co.grad(op)(1.0) == 5
