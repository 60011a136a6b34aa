import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import customops as co
from tests.graph.ops import StrictLog, op_names, reloaded

ONES = np.ones((2, 2), "float32")


@pytest.fixture
def graph():
    x = co.parameter((2, 2), "float32")
    s = co.read_value(x, "id") + x
    return co.Graph([s], [x], sinks=[co.assign(s, "id")])


def test_a_compiled_graph_remembers(graph):
    assert op_names(graph) == ["parameter", "read_value", "add", "assign", "result"]
    for run in (graph.compile(), reloaded(graph).compile(), graph.reshape({}).compile()):
        assert [run(ONES)[0, 0] for _ in range(3)] == [2, 3, 4]
        run.reset()
        assert_array_equal(run(5 * ONES), 10 * ONES, strict=True)
    assert [graph(ONES)[0, 0] for _ in range(2)] == [2, 2]


def test_the_jax_back_end_remembers_too(graph):
    run = graph.compile("jax")
    assert [run(ONES)[0, 0] for _ in range(3)] == [2, 3, 4]
    run.reset()
    assert_array_equal(run(5 * ONES), 10 * ONES, strict=True)


def test_state_can_be_listed_read_and_set(graph):
    run, other = graph.compile(), graph.compile()
    assert dict(run.state) == {"id": None}
    run(ONES)[:] = 99
    assert_array_equal(run.state["id"], 2 * ONES)
    assert not run.state["id"].flags.writeable and other.state["id"] is None
    value = 7 * ONES
    run.state["id"] = value
    value[:] = 0
    assert run(ONES)[0, 0] == 8
    for wrong, message in ((ONES[0], "shape"), (np.ones((2, 2)), "dtype"), (None, "numbers")):
        with pytest.raises(co.InputError, match=message):
            run.state["id"] = wrong
    with pytest.raises(KeyError, match=r"\['id'\]"):
        run.state["other"] = ONES
    assert run(ONES)[0, 0] == 9 and "other" not in run.state


def test_a_copy_takes_the_state_along(graph):
    run = graph.compile()
    run(ONES)
    copy = pickle.loads(pickle.dumps(run))
    assert [copy(ONES)[0, 0], copy(ONES)[0, 0], run(ONES)[0, 0]] == [3, 4, 3]


def test_state_does_not_share_memory_with_an_input():
    def delay(x):
        previous = co.read_value(np.zeros(2), "previous")
        co.assign(x, "previous")
        return previous

    run = co.trace(delay, co.Spec(2)).compile()
    assert_array_equal(run.state["previous"], [0, 0])
    buffer, seen = np.empty(2), []
    for value in (1, 2, 3):
        buffer[:] = value
        seen.append(run(buffer)[0])
    assert seen == [0, 1, 2]


def test_a_call_that_fails_changes_nothing():
    def f(x):
        co.assign(co.read_value(0.0, "calls") + 1, "calls")
        total = co.read_value(0.0, "total") + StrictLog()(x)
        return co.assign(total, "total")

    run = co.trace(f, co.Spec(())).compile()
    for calls in range(4):
        with pytest.raises(ValueError, match="not positive"):
            run(-1.0)
        assert dict(run.state) == {"calls": calls, "total": calls}
        run(np.e)
    run.reset("calls")
    assert dict(run.state) == {"calls": 0, "total": 4}


def test_a_variable_without_assign_keeps_its_first_value():
    run = co.trace(lambda x: x - co.read_value(x, "first"), co.Spec(())).compile()
    assert [run(x) for x in (3.0, 5.0, 10.0)] == [0, 2, 7]


def test_state_of_a_named_size_must_fit_the_call():
    run = co.trace(lambda x: co.assign(co.read_value(x, "s") + x, "s"), co.Spec("n")).compile()
    run(np.ones(1))
    with pytest.raises(co.ShapeError, match=r"state 's'.*reset"):
        run(np.ones(3))
    run.reset()
    assert_array_equal(run(np.ones(3)), [2, 2, 2])


def test_misuse_of_state_is_refused(graph):
    x = co.parameter(2)
    v = co.read_value(x, "v")
    for sinks, message in [
        ([co.assign(v, "typo")], "'typo' is assigned"),
        ([co.assign(v, "v"), co.assign(-v, "v")], "two assign"),
        ([co.assign(v[:1], "v")], r"read as float64\[2\], but assigned float64\[1\]"),
        ([co.assign(v > 0, "v")], "assigned bool"),
        ([v], "expected a co.assign"),
    ]:
        with pytest.raises(co.InputError, match=message):
            co.Graph([v], [x], sinks)
    for misuse in (
        lambda: co.cond(x[0] > 0, lambda: co.assign(x, "v"), lambda: x),
        lambda: co.trace(lambda x: graph(x), ONES),
        lambda: co.vjp(graph.compile(), ONES),
    ):
        with pytest.raises(co.TracingError, match="state"):
            misuse()
    with pytest.raises(co.InputError, match="pure"):
        graph.as_op()
