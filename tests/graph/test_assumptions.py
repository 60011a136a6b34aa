"""A graph is right, or raises, at sizes that its function would have treated otherwise."""

import itertools

import numpy as np
import pytest

import customops as co

N = co.Spec(("n",))


def branching(x):
    return np.sum(2 * x if x.shape[0] == 1 else 3 * x)


@pytest.mark.parametrize(
    ("f", "refused"),
    [
        (branching, 1),
        (lambda x: np.sum(x if x.shape != (100,) else -x), 100),
        (lambda x: np.sum(x if x.size % 2 == 0 else -x), 10),
        (lambda x: np.sum(x if np.shape(x)[0] in (1, 2) else abs(x)), 2),
        (co.grad(branching), 1),
    ],
)
def test_the_size_at_which_the_other_branch_is_due_raises(f, refused):
    graph, x = co.trace(f, N), np.arange(-1.0, 2)
    np.testing.assert_array_equal(graph(x), f(x))
    with pytest.raises(co.ShapeError, match=r"test_assumptions\.py:\d+.*co\.cond"):
        graph(np.ones(refused))


def test_it_raises_in_every_form_of_the_graph(tmp_path):
    graph = co.trace(lambda x: {"y": branching(x)}, N)
    assert graph.outputs[0].name == "y"
    co.save(graph, tmp_path / "graph.cops")
    forms = [co.load(tmp_path / "graph.cops"), graph.compile(), graph.compile("jax")]
    for form in [*forms, co.grad(graph), co.trace(co.grad(graph), N)]:
        assert np.sum(form(np.ones(2))) == 6
        with pytest.raises(co.ShapeError, match="told that they differ"):
            form(np.ones(1))


def test_two_names_that_turn_out_equal():
    graph = co.trace(lambda x, y: x * (x.shape == y.shape), N, co.Spec(("m",)))
    assert not graph(np.ones(2), np.ones(3)).any()
    with pytest.raises(co.ShapeError, match="both are 2"):
        graph(np.ones(2), np.ones(2))


def test_a_short_cut_that_computes_the_same_is_left_alone():
    graph = co.trace(lambda x: x[0] if x.shape[0] == 1 else np.sum(x), N)
    assert graph(np.ones(1)) == 1 and graph == co.trace(lambda x: np.sum(x), N)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(x) / x.shape[0],
        lambda x: np.sum(x) / len(x),
        lambda x: np.sum(x * np.size(x) ** -0.5),
        lambda x: sum(row * row for row in x[: x.shape[0] // 2]),
        lambda x: np.sum(x) if x.shape[0] < 5 else np.prod(x),
    ],
)
def test_reshape_follows_a_size_that_was_read(f):
    graph, x = co.trace(f, co.Spec(4)).reshape({"x": 3}).reshape({"x": 8}), np.arange(1.0, 9)
    assert graph(x) == pytest.approx(f(x))
    np.testing.assert_allclose(co.grad(graph)(x), co.grad(f)(x))


def test_a_size_that_was_read_may_get_a_name():
    assert co.trace(lambda x: np.sum(x) / x.shape[0], co.Spec(4)).reshape({0: N})(np.ones(9)) == 1
    with pytest.raises(co.CustomOpsError, match="n"):
        co.trace(lambda x: np.sum(x) / len(x), co.Spec(4)).reshape({0: N})


def test_reshape_keeps_the_closure_that_was_traced_and_runs_no_function_needlessly():
    counter = itertools.count(1)
    graph = co.trace(lambda x: x * next(counter), co.Spec(4)).reshape({0: 2})
    assert graph(np.ones(2))[0] == 1 and next(counter) == 2
    graph = co.trace(lambda x: x * next(counter) * len(x.shape), co.Spec(4)).reshape({0: 2})
    assert graph(np.ones(2))[0] == 3
