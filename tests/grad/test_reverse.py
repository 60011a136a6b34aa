"""`grad`, `value_and_grad` and `vjp`: call forms, ownership of arrays, depth and threads."""

import collections
import gc
import pickle
import pydoc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import customops as co

X = np.array([0.5, -1.0, 2.0])


def test_the_subpackage_is_callable_picklable_and_importable():
    import customops.grad.reverse
    from customops.grad import vjp

    assert pickle.loads(pickle.dumps(co.grad)) is customops.grad and vjp is co.vjp
    assert customops.grad.reverse.vjp and "value_and_grad" in pydoc.plain(pydoc.render_doc(co.grad))


def test_nested_containers_argnums_keywords_and_aux():
    pair = collections.namedtuple("pair", "a b")

    def f(label, tree, y, *, scale):
        loss = scale * np.sum(tree["p"].a * tree["p"].b[0]) * y
        return loss, {"label": label, "twice": 2 * y}

    tree = {"p": pair(X, [3.0, None]), "unused": np.ones(2, "float32")}
    (value, aux), (dy, dtree) = co.value_and_grad(f, (-1, 1), has_aux=True)(
        "t", tree, 2.0, scale=10
    )
    assert (value, dy, aux) == (90, 45, {"label": "t", "twice": 4})
    assert type(aux["twice"]) is np.ndarray and type(dtree["p"]) is pair
    assert dtree["p"].a.tolist() == [60] * 3 and dtree["p"].b == [30, None]
    assert dtree["unused"].dtype == np.float32 and not dtree["unused"].any()


def test_a_pullback_takes_a_tree_and_may_be_called_again():
    out, pullback = co.vjp(lambda x, n: {"s": np.sin(x) * n, "x": x, "m": x > 0}, X, np.int64(2))
    assert out["m"].tolist() == [True, False, True]
    for scale in (1.0, -3.0):
        dx, dn = pullback({"m": None, "x": np.ones(3), "s": scale * X})
        np.testing.assert_allclose(dx, 2 * scale * X * np.cos(X) + 1)
        assert dn is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: co.grad(np.sin)(X), r"got shape \(3,\).*np\.sum"),
        (lambda: co.grad(lambda x: x > 0)(1.0), "got dtype bool"),
        (lambda: co.grad(lambda x: 3)(1.0), "got dtype int64"),
        (lambda: co.grad(lambda x: 1j * x)(1.0), "np.real"),
        (lambda: co.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: co.grad(lambda x: None)(1.0), "got None"),
        (lambda: co.grad(np.sin, has_aux=True)(1.0), "must return a pair"),
        (lambda: co.grad(np.sin)(3), r"args\[0\] has dtype int64"),
        (lambda: co.grad(np.sin)({"w": ["text"]}), r"args\[0\]\['w'\]\[0\] is a str"),
        (lambda: co.grad(np.sin, 1)(1.0), "argnums"),
        (lambda: co.grad(np.sin, (0, -1))(1.0), "twice"),
        (lambda: co.grad(np.sin, "x"), "argnums must be"),
        (lambda: co.grad(X), "expected a function"),
        (lambda: co.vjp(np.sin, X)[1](np.ones(2)), r"shape \(2,\), expected \(3,\)"),
        (lambda: co.vjp(np.sin, X)[1](1j * X), "is complex128"),
        (lambda: co.vjp(lambda x: (x, x), X)[1](X), "expected a sequence of length 2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(co.InputError, match=message):
        call()


def test_complex_gradients_follow_pytorch():
    assert co.grad(lambda z: np.real(z * np.conj(z)))(1 + 2j) == 2 + 4j
    assert co.grad(lambda x: np.imag(x * (2 + 3j)))(1.0) == 3


@pytest.mark.parametrize("size", [3, 3000])
def test_a_buffer_that_a_loop_refills_is_copied_each_time(size):
    def f(x):
        buffer, total = np.empty(size), 0.0
        for value in (1.0, 1.0, 10.0, 100.0):
            buffer[:] = value
            total = total + np.sum(x * buffer)
        buffer[:] = np.nan
        return total

    assert np.all(co.grad(f)(np.ones(size)) == 112)


def test_writing_to_arguments_and_results_changes_no_gradient():
    x, w = X.copy(), X.copy()

    def f(x):
        y = np.exp(x * w)
        co.stop_gradient(y)[:] = 0
        return y, y

    out, pullback, aux = co.vjp(f, x, has_aux=True)
    seed = np.ones(3)
    for array in (x, w, out, aux, pullback(seed)[0]):
        array[:] = 7
    np.testing.assert_allclose(pullback(seed)[0], X * np.exp(X * X))


def test_results_share_no_memory():
    seed = np.ones(3)
    a, b = co.vjp(lambda a, b: 2 * (a + b), X, X)[1](seed)
    (c,) = co.vjp(lambda a: a, X)[1](seed)
    d = co.grad(np.sum)(X)
    a[0] = c[0] = d[0] = 9
    assert (b[0], seed[0], d[1]) == (2, 1, 1)


def test_a_large_constant_that_a_loop_reuses_is_copied_once_and_a_frozen_one_never():
    seen = []

    class Sees(co.UserFunction):
        def forward(self, ctx, x, constant):
            seen.append(constant)
            return x

    constant, frozen = np.ones(10_000), co.freeze(np.ones(10_000))
    co.vjp(lambda x: [Sees()(x, c) for c in (constant, constant, frozen)], 1.0)
    assert np.shares_memory(seen[0], seen[1]) and not np.shares_memory(seen[0], constant)
    assert np.shares_memory(seen[2], frozen)


def test_the_tape_frees_what_an_op_does_not_keep():
    made = []

    class Double(co.UserFunction):
        keeps = ()

        def forward(self, ctx, x):
            y = 2 * x
            made.append(weakref.ref(y))
            return y

        def backward(self, ctx, g):
            return 2 * g

    _, pullback = co.vjp(lambda x: np.sum(Double()(Double()(x))), X)
    assert [reference() for reference in made] == [None, None]
    assert pullback(1.0)[0].tolist() == [4, 4, 4]


def test_a_hundred_thousand_ops_deep():
    def f(x):
        for _ in range(100_000):
            x = -x
        return x

    assert co.grad(f)(1.0) == 1


def test_threads_differentiate_at_once_and_may_share_one_tape():
    def second(x):
        return co.grad(co.grad(lambda x: sum(np.sin(x) for _ in range(30))))(x)

    with ThreadPoolExecutor(4) as pool:
        points = np.linspace(0, 1, 12)
        np.testing.assert_allclose(list(pool.map(second, points)), -30 * np.sin(points))
        shared = co.grad(lambda x: sum(pool.map(lambda k: np.sin(k * x), points)))(0.3)
    np.testing.assert_allclose(shared, np.sum(points * np.cos(0.3 * points)))


def test_a_fourth_derivative():
    f = np.sin
    for _ in range(4):
        f = co.grad(f)
    np.testing.assert_allclose(f(0.7), np.sin(0.7))


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: x * x, lambda x: 2 * x),
        (np.exp, np.exp),
        (lambda x: np.exp(x)[::-1], np.exp),
        (lambda x: (y := 2 * x, y * y), lambda x: 2 + 8 * x),
        (lambda x: (y := 2 * x, y), lambda x: 4 + 0 * x),
        (lambda x: x, np.ones_like),
    ],
)
def test_writing_to_a_large_result_changes_no_gradient(f, slope):
    x = np.linspace(0, 1, 100_000)
    result, pullback = co.vjp(f, x)
    outputs = result if isinstance(result, tuple) else (result,)
    assert len(outputs) == 1 or not np.shares_memory(*outputs)
    for y in outputs:
        y[...] = 1
    np.testing.assert_allclose(pullback(result)[0], slope(x))
    assert x[0] == 0


def test_a_gradient_leaves_no_arrays_to_the_garbage_collector():
    def f(x):
        y = co.scan(lambda y, _: (np.sin(y), None), x["a"], None, 9)[0]
        return np.sum(Probe()(y))

    class Probe(co.UserFunction):
        signature = "()->()"

        def forward(self, ctx, x):
            kept.append(weakref.ref(y := x + 1))
            return y

        def backward(self, ctx, g):
            return g

    kept = []
    gc.disable()
    try:
        co.grad(f)({"a": np.ones(3)})
        assert len(kept) == 1 and kept[0]() is None
    finally:
        gc.enable()
