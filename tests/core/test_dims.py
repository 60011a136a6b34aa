import operator
import pickle

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import customops as co
from customops.core import dims
from customops.core.dims.solving import solve, unbound

n, m = dims.named("n"), dims.named("m")

FUNCTIONS = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    operator.floordiv: operator.floordiv,
    operator.mod: operator.mod,
    dims.minimum: min,
    dims.maximum: max,
}
expressions = st.recursive(
    st.sampled_from(["n", "m", -3, -1, 0, 1, 2, 3, 4]),
    lambda inner: st.tuples(st.sampled_from(list(FUNCTIONS)), inner, inner),
    max_leaves=6,
)


def evaluated(expression, values, on_ints=False):
    if not isinstance(expression, tuple):
        return values.get(expression, expression)
    function, *operands = expression
    function = FUNCTIONS[function] if on_ints else function
    return function(*(evaluated(operand, values, on_ints) for operand in operands))


@settings(max_examples=300)
@given(expressions, st.integers(0, 9), st.integers(0, 9))
def test_simplifying_never_changes_a_value(expression, a, b):
    values = {"n": a, "m": b}
    try:
        expected = evaluated(expression, values, on_ints=True)
    except ZeroDivisionError:
        assume(False)
    size = evaluated(expression, {"n": n, "m": m})
    assert dims.substitute(size, values) == expected
    assert dims.substitute(dims.substitute(size, {"n": m, "m": n}), {"n": b, "m": a}) == expected
    assert pickle.loads(pickle.dumps(size)) == size


def test_equal_sizes_are_recognised():
    assert (n + 1) * (n - 1) == n**2 - 1
    assert 6 * n * m // (2 * m) == 3 * n
    assert (n + 2 - 3) // 1 + 1 == n == "n"
    assert ((n + 1) // 2 + 1) // 2 == (n + 3) // 4
    assert 4 * n % 2 == 0 and n - n == 0
    assert np.int64(2) * n == np.prod((n, 2)) == np.add(n, n) == 2 * n
    assert dims.unknown() != dims.unknown() and (dims.unknown() + 1,) == (None,)


def test_an_order_is_given_only_if_it_always_holds():
    assert n >= 0 and n + 1 > n and not n < 0 and np.int64(-1) < n
    with pytest.raises(co.TracingError, match="not known until"):
        _ = n > 1


@pytest.mark.parametrize("use", [int, float, bool, range])
def test_a_size_is_not_a_python_number(use):
    with pytest.raises(co.TracingError, match="size n"):
        use(n)


def test_broadcasting():
    assert dims.broadcast_shapes((n, 1), (3,), (n, m)) == (n, 3)
    (either,) = dims.broadcast_shapes((n,), (m,), (n,))
    assert [dims.substitute(either, {"n": a, "m": b}) for a, b in [(1, 0), (5, 1)]] == [0, 5]
    assert dims.broadcast_shapes((dims.minimum(n, 512),), (n,)) == (n,)
    assert dims.broadcast_shapes((dims.minimum(n, 512),), (m,)) != (m,)
    with pytest.raises(co.ShapeError):
        dims.broadcast_shapes((n, 2), (3,))


@pytest.mark.parametrize(
    ("size", "value", "other", "expected"),
    [
        (2 * n + 1, 7, n, 3),
        (n // 2 + 1, 7, 3 * (n // 2), 18),
        (n * m, 6, 2 * n * m + 1, 13),
        (n + m, 6, n + m, 6),
    ],
)
def test_solving_gives_what_follows(size, value, other, expected):
    values = {}
    solve(size, value, values)
    assert not unbound(other, values) and dims.substitute(other, values) == expected
    assert unbound(m, values) == {"m"}


def test_a_product_cannot_grow_without_bound():
    with pytest.raises(co.ShapeError, match="too many terms"):
        (n + m + 1) ** 100


@pytest.mark.parametrize(("function", "builtin"), [(dims.minimum, min), (dims.maximum, max)])
def test_an_extreme_of_three_sizes_can_be_evaluated_and_stored(function, builtin):
    size = function(function(n, m), 3)
    assert dims.substitute(size, {"n": 2, "m": 5}) == builtin(2, 5, 3)
    op = co.create("sum_to", shape=(size,))
    assert co.from_dict(co.to_dict(op)) == op
