"""Writing to Tensors means what it means in NumPy, or raises."""

import inspect
import os
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import customops as co
import customops.numpy as cnp
from tests.core.tracing import writing

X = np.array([[1.0, 2], [3, 5]])
SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:60").split(":")))


def differences(f, x, v, h=1e-6):
    return (f(x + h * v) - f(x - h * v)) / (2 * h)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_numpy_or_says_that_the_layout_is_unknown(seed):
    rng = np.random.default_rng(seed)
    x, v = rng.uniform(0.1, 1, (2, *[(3, 3), (2, 3, 2), (5,)][seed % 3]))
    x, v = map(np.asfortranarray, (x, v)) if seed % 7 == 0 else (x, v)
    source, space = writing.program(seed, x), {"np": np, "weighted": writing.weighted}
    exec(source, space)

    def plain(x):
        return space["f"](x.copy("K"), np)

    def f(x):
        return space["f"](x, cnp)

    value, slope, before = plain(x), differences(plain, x, v), x.copy()
    modes = {
        "grad": lambda: (lambda y, g: (y, np.sum(g * v)))(*co.value_and_grad(f)(x)),
        "jvp": lambda: co.jvp(f, (x,), (v,)),
        "grad of jvp": lambda: co.value_and_grad(lambda s: co.jvp(f, (x,), (s * v,))[1])(1.0)[::-1],
    }
    if seed % 7:
        xs = np.stack([x, x])
        modes["vmap"] = lambda: (co.vmap(f)(xs)[1], np.sum(co.vmap(co.grad(f))(xs)[1] * v))
        modes["graph"] = lambda: (co.trace(f, x)(x), np.sum(co.trace(co.grad(f), x)(x) * v))
    for mode, run in modes.items():
        try:
            got = run()
        except co.TracingError as error:
            assert "memory layout" in str(error), f"{mode}: {error}\n{source}"
            assert seed % 7 == 0 or any(word in source for word in (".T", "swapaxes", "'F'")), (
                source
            )
            continue
        expected = (slope, slope) if mode == "grad of jvp" else (value, slope)
        assert_allclose(got, expected, rtol=1e-5, atol=1e-6, err_msg=f"{mode}\n{source}")
    assert (x == before).all()


def _calls(function):
    """Ways to call a function on one array, among which some suit it."""
    more = [(), (0,), (1,), (2,), (0, 1), ((2, 2),), (-1,), (np.float64,), ([0, 1],), (X,), (X, X)]
    return [
        *(lambda x, rest=rest: function(x, *rest) for rest in more),
        *(lambda x: function([x]), lambda x: function(x[0]), lambda x: function("ij->ji", x)),
    ]


@pytest.mark.parametrize("function", co.supported_functions(), ids=co.function_name)
def test_a_routed_function_gives_a_view_exactly_where_numpy_does(function):
    def arrays(result):
        items = result if isinstance(result, tuple | list) else [result]
        return [y for y in items if np.ndim(y) and getattr(y, "dtype", None) in (float, complex)]

    def changed(call, x):
        results = arrays(call(x))
        before = [co.stop_gradient(y).copy() for y in results]
        x += 1
        pairs = zip(results, before, strict=True)
        return [not np.array_equal(co.stop_gradient(y), old, True) for y, old in pairs]

    if inspect.ismethod(function) or function.__name__.startswith("empty"):
        return
    for call in _calls(function):
        with warnings.catch_warnings(action="ignore"):
            try:
                x, given = X.copy(), X.copy()
                expected = [np.shares_memory(y, x) for y in arrays(call(x))]
                got = co.vjp(lambda x: (0.0, changed(call, x)), given, has_aux=True)[2]  # noqa: B023
            except Exception:  # these arguments do not suit it
                continue
            finally:
                X[...] = [[1, 2], [3, 5]]
        assert got == expected


def test_a_row_chosen_by_argmax_is_a_view():
    def f(x):
        y = x * 1.0
        row = y[np.argmax(y[:, 0])]
        row *= 3
        return np.sum(y**2)

    for gradient in co.grad(f), co.trace(co.grad(f), X), lambda x: co.vmap(co.grad(f))(x[None])[0]:
        assert gradient(X).tolist() == [[2, 4], [54, 90]]


def test_scalars_are_immutable():
    def f(x):
        lo = hi = np.argmax(x)
        hi += 2
        first = total = x[0]
        total += x[3]
        return np.sum(x[lo:hi] ** 2) + first

    assert co.grad(f)(np.array([1, 3, 2, 0.5])).tolist() == [1, 6, 4, 0]


def test_a_write_to_an_argument_stays_inside_the_transform():
    def doubled(x, other):
        x *= 2
        other *= 2
        return np.sum(x * other)

    def f(x):
        co.grad(doubled)(x, x)
        co.vmap(doubled, (0, None))(x, x)
        co.jvp(doubled, (x, x), (x, x))
        co.cond(True, doubled, doubled, x, x)
        co.scan(lambda carry, row: (carry, doubled(carry, row)), x[0], x)
        return np.sum(x**2)

    assert_allclose(co.grad(f)(X), 2 * X)
    assert_allclose(co.trace(co.grad(f), X)(X), 2 * X)


def test_a_derivative_sees_a_closure_as_it_was_at_the_call():
    def f(x):
        _, pullback = co.vjp(lambda y: y * x, np.ones((2, 2)))
        x *= 5
        return np.sum(pullback(np.ones((2, 2)))[0] ** 2)

    assert_allclose(co.grad(f)(X), 2 * X)


@pytest.mark.parametrize(
    "run",
    [
        lambda body, x: co.vmap(body)(x),
        lambda body, x: co.cond(x[0, 0] > 0, body, lambda row: row, x[0]),
        lambda body, x: co.scan(lambda carry, row: (carry, body(row)), 0.0, x),
    ],
)
@pytest.mark.parametrize("make", [lambda x: x[0] * 1, lambda x: cnp.zeros(2)])
def test_a_write_to_a_closure_raises_where_the_body_runs_once_for_all(run, make):
    def f(x):
        total = make(x)

        def body(row):
            total[0] += 1
            return row

        run(body, x)
        return total

    with pytest.raises(co.TracingError, match="from outside"):
        co.trace(f, X)


def test_a_write_to_a_closure_in_a_python_loop_happens_at_each_step():
    def f(x):
        total = cnp.zeros(2)

        def step(carry, row):
            total[:] += row**2
            return carry, None

        co.scan(step, 0.0, x)
        return total.sum()

    assert_allclose(co.grad(f)(X), 2 * X)


def test_results_that_numpy_makes_read_only_take_augmented_assignment():
    def f(x):
        wide, diagonal = np.broadcast_to(x[0], (3, 2)), np.diag(x)
        wide += 1
        diagonal *= 2
        return np.sum(wide) + np.sum(diagonal) + np.sum(x)

    assert co.grad(f)(X).tolist() == [[6, 4], [1, 3]]


def test_a_parameter_still_names_an_input_after_a_write():
    x = given = co.parameter(2)
    x += 1
    assert co.Graph([x], [given])(np.zeros(2)).tolist() == [1, 1]


def test_assignment_casts_and_complex_parts_can_be_written():
    def f(x):
        narrow, z = x.astype(np.float32), x * 1j
        narrow[0] = x[1]
        z.real[0] = x[1] ** 2
        z.imag = 2 * x
        assert narrow.dtype == np.float32
        return np.sum(narrow) + np.sum(z.real + z.imag)

    assert co.grad(f)(X).tolist() == [[2, 2], [10, 14]]
    with pytest.raises(co.InputError, match="cannot put complex128"):
        co.grad(lambda x: x.__imul__(1j))(X)


def test_writes_work_at_named_sizes():
    def f(x):
        y = cnp.zeros(x.shape)
        y.T[1:] = x.T[:-1] ** 2
        y.reshape(-1)[0] = x.sum()
        return np.sum(y)

    assert co.trace(co.grad(f), co.Spec(("n", "m")))(X).tolist() == [[3, 1], [7, 1]]


def test_an_array_of_ours_converts_until_it_holds_a_derivative():
    def f(x, keep):
        u = cnp.ones(2)
        part = np.asarray(u)[:1]
        assert float(u[0]) == part[0] == 1
        if not keep:
            del part
        u[0] = x
        with pytest.raises(co.TracingError):
            np.asarray(u)
        return u.sum()

    assert co.grad(f)(2.0, False) == 1
    with pytest.raises(co.TracingError, match="plain form"):
        co.grad(f)(2.0, True)


@pytest.mark.parametrize("key", [lambda i: i, lambda i: [i, i + 1], lambda i: slice(i, i + 2)])
def test_a_loop_of_small_writes_copies_the_array_a_fixed_number_of_times(key):
    def f(x):
        y = x * 1
        for i in range(1, 60):
            y[key(i)] = y[key(i - 1)] * x[key(i)]
            np.add.at(y, [i, i], x[i])
        return y[59]

    x, allocated = np.ones(200_000), []
    co.grad(f)(x[:99])

    def count(frame, event, arg):
        now, _ = tracemalloc.get_traced_memory()
        allocated.append(now > count.last + x.nbytes // 2)
        count.last = now

    tracemalloc.start()
    count.last = 0
    sys.setprofile(count)
    try:
        co.grad(f)(x)
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    assert sum(allocated) < 15
