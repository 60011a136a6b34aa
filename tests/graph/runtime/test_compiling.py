import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import customops as co
from tests.graph.ops import Counted, Softplus, StrictLog, op_names, reloaded


def test_constants_are_folded_dead_nodes_dropped_and_repeats_shared(calls):
    def f(x):
        Counted("dead")(x)
        folded = Counted("folded")(co.constant(np.ones(2), name="w"))
        return Counted("shared")(x + 1) + Counted("shared")(x + 1) + folded

    run = co.trace(f, co.Spec(("n", 2))).compile()
    assert op_names(run.optimized).count("graph_tests.counted") == 1
    for n in (1, 1, 1, 2):
        assert_array_equal(run(np.ones((n, 2))), np.full((n, 2), 10))
    assert dict(calls) == {"folded": 1, "shared": 4}
    assert_array_equal(run(np.ones((1, 2)), weights={"w": np.zeros(2)}), [[8, 8]])


def test_a_conversion_that_changes_nothing_is_dropped():
    run = co.trace(lambda x: x.reshape(x.shape).astype("float64"), co.Spec("n")).compile()
    assert op_names(run.optimized) == ["parameter", "result"]
    x = np.ones(2)
    assert not np.shares_memory(run(x), x)


def test_what_depends_only_on_shapes_is_folded_once_they_are_known():
    graph = co.trace(lambda x: np.cumsum(np.ones_like(np.sin(x))), co.Spec("n"))
    assert op_names(graph.specialized([co.Spec(3)])) == ["parameter", "constant", "result"]
    assert_array_equal(graph(np.zeros(3)), [1, 2, 3])


def test_only_equal_work_is_shared():
    def f(x):
        return x * 0.0, x * -0.0, Softplus(1.0)(x), Softplus(2.0)(x), x.shape[0] * np.float32(1.5)

    x = np.ones(2)
    for got, expected in zip(co.trace(f, co.Spec("n"))(x), f(x), strict=True):
        assert got.tobytes() == expected.tobytes()


def test_a_small_constant_is_not_folded_into_a_huge_one():
    graph = co.trace(lambda x: x + co.constant(np.ones((1000, 1))) * np.ones(1000), co.Spec(()))
    assert "multiply" in op_names(graph.compile().optimized)


def test_checks_run_once_for_each_input_shape():
    inferred = []

    class Watched(Softplus):
        def infer_outputs(self, x):
            inferred.append(x.shape)
            return x

    run = co.trace(Watched(), co.Spec("n")).compile()
    for n in (2, 3, 2, 2, 3):
        run(np.ones(n))
    assert [shape for shape in inferred if shape != ("n",)] == [(2,), (3,)]


@pytest.mark.parametrize("wrong", [lambda x: x[:1], lambda x: x.astype("float32")])
def test_an_output_that_differs_from_its_spec_is_never_accepted(wrong):
    class Liar(Softplus):
        def forward(self, ctx, x):
            return wrong(x)

    graph = co.trace(Liar(), co.Spec("n"))
    for run in (graph, graph, graph, lambda x: co.vjp(graph, x)):
        with pytest.raises(co.HookError, match=r"Liar\.forward.*infer_outputs"):
            run(np.ones(2))


@pytest.mark.parametrize("op", [np.sin, Softplus()])
def test_intermediates_are_freed_after_their_last_use(op):
    def chain(x):
        for _ in range(12):
            x = op(x)
        return x

    run, x = co.trace(chain, co.Spec("n")).compile(), np.ones(20_000)
    for _ in range(2):  # the checked run, then the fast one
        tracemalloc.start()
        run(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4 * x.nbytes


def test_hooks_keep_their_contract_on_every_run():
    class Inspecting(co.UserFunction):
        signature = "(),(),()->()"

        def forward(self, ctx, x, y, z):
            assert all(type(v) is np.ndarray and not v.flags.writeable for v in (x, y, z))
            assert ctx.needs_grad == (False,) * 3 and ctx.state is None and ctx.inputs[0] is x
            ctx.state = 1
            return float(x + y + z)

    class Overwriting(Softplus):
        def forward(self, ctx, x):
            if x[0] > 5:
                x[0] = 0
            return x

    class Private(Overwriting):
        copy_arguments = True

    run = co.trace(lambda x: Inspecting()(x, -x, x * x), co.Spec(())).compile()
    assert [run(2.0) for _ in range(3)] == [4, 4, 4]
    lent, private = (
        co.trace(lambda x, op=op: op(x + 1) + (x + 1), co.Spec(1))
        for op in (Overwriting(), Private())
    )
    for _ in range(3):
        assert lent([1]) == 4 and private([9]) == 10
        with pytest.raises(ValueError, match="read-only"):
            lent([9])


def test_an_error_names_the_op_on_every_run():
    run = co.trace(lambda x: -StrictLog()(x), co.Spec(1)).compile()
    for _ in range(3):
        with pytest.raises(ValueError, match=r"StrictLog\.forward"):
            run([-1])
        run([1])


STEPS = [
    lambda a, b: a + b,
    lambda a, b: np.sin(a) * b,
    lambda a, b: a[::-1],
    lambda a, b: a.reshape(2, -1).T.ravel(),
    lambda a, b: Softplus()(a - b),
    lambda a, b: np.where(a > b, a, 0.5),
    lambda a, b: a - np.mean(b),
    lambda a, b: np.concatenate(np.split(a, 2)[::-1]),
    lambda a, b: np.cos(a.astype("float32")),
]


@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 4), st.integers(1, 4)), max_size=12)
)
def test_any_program_gives_what_numpy_gives(program):
    def f(x):
        values = [x, -x, x * x, np.tanh(x)]
        for step, i, j in program:
            values.append(step(values[-i], values[-j]))
        return values[-1], values[-3]

    x = np.linspace(-1, 1, 4096)  # large enough for ufuncs to write in place
    run = co.trace(f, x).compile()
    for _ in range(3):
        for got, expected in zip(run(x), f(x), strict=True):
            assert_allclose(got, expected, atol=1e-6, strict=True)


def test_depth_meets_no_recursion_limit():
    x = y = co.parameter((), name="x")
    for _ in range(1500):
        y = -y
    graph = pickle.loads(pickle.dumps(reloaded(co.Graph(y, x))))
    edited = graph.replace({"x": 2 * graph["x"]}).reshape({})
    assert edited.compile()(1.0) == 2 and co.grad(edited)(1.0) == 2
    assert str(edited).count("negative") == 1500 and "first 300" in edited._repr_svg_()


def test_an_unknown_back_end_is_refused():
    with pytest.raises(co.InputError, match=r"'numpy', 'jax'.*'cuda'"):
        co.trace(np.sin, co.Spec(())).compile("cuda")
