import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import customops as co
from customops.ops.index.slicing import slice_length
from tests.ops.conformance import assert_same, case, conform, on_tensor

S = (3, 4, 5)
MASK = np.array([True, False, True, True])
KEYS = [
    (), ..., -1, None, np.s_[1:, ::-2], np.s_[..., None, 2], np.s_[2, 1, 0], np.s_[5:], [],
    [0, 2, 0], np.s_[:, [[1], [-1]], [0, 0, 4]], np.s_[[0, 1], :, [2, 2]], np.s_[1, :, [0, 3]],
    np.s_[:, 1, [0, 3]], np.s_[:, [1, 1], ..., [0, 3]], np.s_[:, MASK], np.s_[1:, MASK, None, 2],
    np.arange(12).reshape(3, 4) % 3 == 0, True, np.s_[0, False], np.array(1),
    np.array([2, 2], np.uint8),
]  # fmt: skip


def assigned(x, key, values):
    if isinstance(x, co.Tensor) or isinstance(values, co.Tensor):
        return co.at(x)[key].set(values)
    result = x.copy()
    result[key] = values
    return result


def added(x, key, values):
    if isinstance(x, co.Tensor) or isinstance(values, co.Tensor):
        return co.at(x)[key].add(values)
    result = x.copy()
    np.add.at(result.reshape(-1), np.arange(x.size).reshape(x.shape)[key], values)
    return result


def cases_for(key):
    part = np.empty(S)[key].shape
    few = {"dtypes": ("int32",)}
    yield case(lambda x: x[key], S, **few)
    yield case(lambda x, v: (assigned(x, key, v), added(x, key, v)), S, part, **few)


test_conforms = conform(
    [
        *(c for key in KEYS for c in cases_for(key)),
        case(lambda x: (x[()], x[...], x[None], x[True]), ()),
        case(lambda x: (x[:, 1], x[:, [0, 0]], x[[]]), (0, 3)),
        case(lambda x: x[x.real > 0], (3, 4), batches=False),
        case(lambda x: x[:, x[0].real > 0], (3, 4), batches=False),
        case(lambda x: x[np.argmax(x[:, 0].real), np.argsort(x[0].real)], (3, 4)),
        case(lambda x: x[[np.argmax(x), np.argmin(x)]], (4,), real=True),
        case(
            lambda x: (x[x.shape[0] - 1], x[: x.shape[0] // 2], x[1 - x.shape[0] :]),
            (5,),
            resizes=False,
        ),
        case(lambda x, v: (assigned(x, x.real > 0, v), added(x, x.real > 0, v)), (3, 4), ()),
        case(lambda x, v: assigned(x, x[:, 0].real > 0, v), (3, 4), (4,)),
        case(lambda x, v: assigned(x, np.argsort(v.real)[:, None] // 2, v[:, None]), (3,), (4,)),
        case(lambda x, v: (assigned(x, 1, v), added(x, [0, 0], v[0])), (3, 4), (1, 1, 4)),
        case(lambda x, v: assigned(x, ..., v), (), ()),
        case(lambda x: (np.take(x, [[0, -1], [5, 5]]), x.take(1, 1), np.take(x, [], 0)), (3, 4)),
        case(lambda x: [np.take(x, [-5, 9], 1, mode=mode) for mode in ("wrap", "clip")], (3, 4)),
        case(lambda x: (np.take(x, 0), np.take(x, [0, 0], axis=0)), ()),
        case(lambda x: np.take_along_axis(x, np.array([[2], [0], [2]]), 1), (1, 3)),
        case(lambda x: np.take_along_axis(x, np.array([[1], [1], [0]]), 0), (2, 4)),
        case(lambda x: np.take_along_axis(x, np.array([1, 7, 1]), None), (2, 4)),
        case(lambda x, y: np.choose([[0], [2], [1]], [x, y, 1]), (4,), (3, 1)),
        case(lambda x: (np.compress([0, 1, 1], x, 1), np.extract(x.real > 0, x)), S, batches=False),
        case(lambda x: (np.delete(x, 1), np.delete(x, [0, -1], 1), np.delete(x, np.s_[::2], 2)), S),
        case(lambda x, v: np.insert(x, [1, 3], v, axis=1), (3, 4), (2,), named=False),
    ]
)


@st.composite
def keys(draw):
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3))
    items = []
    for size in shape:
        options = [st.slices(size), hnp.arrays(bool, size)]
        if size:
            entry = st.integers(-size, size - 1)
            options += [entry, hnp.arrays(int, st.sampled_from([(), (2,), (3, 1)]), elements=entry)]
        items.append(draw(st.one_of(options)))
    start, stop = sorted(draw(st.integers(0, len(items))) for _ in range(2))
    items[start:stop] = [...] if draw(st.booleans()) else items[start:stop]
    for extra in draw(st.lists(st.sampled_from([None, None, True]), max_size=2)):
        items.insert(draw(st.integers(0, len(items))), extra)
    return shape, tuple(items)


@settings(max_examples=250)
@given(keys())
def test_any_index_reads_and_writes_the_entries_that_numpy_does(drawn):
    shape, key = drawn
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    x = numbers + np.array(0.5)
    try:
        part = np.asarray(numbers[key])
    except IndexError:
        with pytest.raises(co.IndexingError):
            on_tensor(lambda x: x[key], x)
        return
    y, pullback = co.vjp(lambda x: x[key], x)
    assert_same(y, part + 0.5)
    g = np.asarray(np.cos(np.arange(part.size)).reshape(part.shape))
    expected = np.bincount(part.ravel(), g.ravel(), x.size).reshape(shape).astype(float)
    assert_same(pullback(g), expected)
    assert_same(co.at(x)[key].add(g), x + expected)
    assert_same(co.at(x)[key].set(g), assigned(np.array(x), key, g))


def test_the_length_of_a_slice_is_right_for_every_value_of_its_names():
    n, k = co.dims.named("n"), co.dims.named("k")
    bounds = [None, 0, 2, -1, -3, k, -k, k - 2]
    for start, stop, step in itertools.product(bounds, bounds, [None, 2, -1, -3]):
        length = slice_length(slice(start, stop, step), n)
        for sizes in ({"n": size, "k": k} for size in (0, 1, 3, 6) for k in (0, 1, 4)):
            known = [None if b is None else co.dims.substitute(b, sizes) for b in (start, stop)]
            expected = len(range(sizes["n"])[slice(*known, step)])
            assert co.dims.substitute(length, sizes) == expected


def test_take_along_axis_sums_over_a_broadcast_axis():
    gradient = co.grad(lambda x: np.take_along_axis(x, np.array([[2], [0], [2]]), 1).sum())
    np.testing.assert_array_equal(gradient(np.ones((1, 3))), [[1, 0, 2]])


@pytest.mark.parametrize("index", [np.array([1, 1, -2]), np.array([-2, 1, 1])[::-1]])
def test_only_the_last_of_repeated_writes_has_a_derivative(index):
    def f(x, v):
        return x.at[index].set(v[::-1])

    x, v = np.zeros(3), np.array([5.0, 6.0, 7.0])
    y, pullback = co.vjp(f, x, v)
    np.testing.assert_array_equal(y, [0, 5, 0])
    assert_same(pullback(np.array([1.0, 2.0, 3.0])), (np.array([1.0, 0, 3]), np.array([2.0, 0, 0])))


def test_an_update_leaves_a_plain_array_as_it_was():
    x = np.zeros(3, np.float32)
    assert_same(co.at(x)[[0, 0]].add(np.array([1.0, 2.0])), np.float32([3, 0, 0]))
    assert_same(co.at(x)[1:].set(2), np.float32([0, 2, 2]))
    assert not x.any()


def test_a_plain_table_is_read_at_batched_indices():
    table, ids = np.arange(12.0).reshape(4, 3), np.array([[3, 0], [1, 1]])
    assert_same(co.vmap(lambda i: co.at(table)[i].get())(ids), table[ids])


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda x: x[3], co.IndexingError, "index 3 is out of range"),
        (lambda x: x[[0, -4]], co.IndexingError, "index -4 is out of range"),
        (lambda x: x.at[0, [4]].add(1), co.IndexingError, "index 4 is out of range"),
        (lambda x: x.at[3].set(1), co.IndexingError, "index 3 is out of range"),
        (lambda x: x[0, 0, 0], co.IndexingError, "3 axes"),
        (lambda x: x[..., ...], co.IndexingError, "ellipsis"),
        (lambda x: x[1.0], co.IndexingError, "float64"),
        (lambda x: x[x], co.IndexingError, "float64"),
        (lambda x: x[::0], co.IndexingError, "step"),
        (lambda x: x[MASK], co.IndexingError, "mask of shape"),
        (lambda x: x[[0, 1], [0, 1, 2]], co.IndexingError, "do not broadcast"),
        (lambda x: x[: x[0, 0]], co.UnsupportedError, "bounds of a slice"),
        (lambda x: x.at[0].set(np.ones(3)), co.ShapeError, "do not broadcast"),
        (lambda x: x.at[0].set(1j), co.InputError, "do not fit"),
        (lambda x: co.at(np.zeros(4, int))[:].set(x[0]), co.InputError, "do not fit"),
        (lambda x: np.take(x, 0, mode="edge"), co.InputError, "mode"),
        (lambda x: np.choose([-1], [x, x]), co.IndexingError, "out of range"),
        (co.vmap(lambda x: x[x > 0]), co.TracingError, "depends on the data"),
    ],
)
def test_bad_indices_raise(f, error, words):
    with pytest.raises(error, match=words):
        on_tensor(f, np.ones((3, 4)))


def test_a_slice_up_to_an_unknown_size_is_kept_beside_an_index_array():
    def f(x, like):
        return x[: like.shape[0], np.array([2, 0])]

    x = np.arange(12.0).reshape(4, 3)
    graph = co.trace(f, co.Spec.of(x), co.Spec((None,)))
    np.testing.assert_array_equal(graph(x, np.ones(2)), f(x, np.ones(2)), strict=True)
