import inspect

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import customops as co
from tests.ops.conformance import assert_same, case, conform, looped, on_tensor

S = (2, 3, 4)
PAD_MODES = [
    "constant",
    "edge",
    "wrap",
    "reflect",
    "symmetric",
    "linear_ramp",
    "maximum",
    "minimum",
    "mean",
    "median",
]


def padded(mode, **options):
    def f(x):
        return np.pad(x, ((1, 0), (9, 2)), mode, **options)

    f.__name__ = f"pad_{mode}"
    return f


test_conforms = conform(
    [
        case(
            lambda x: (x.reshape(-1, 2), x.reshape((4, 6), order="F"), x.ravel(), x.flatten("F")), S
        ),
        case(
            lambda x: (x.T, x.mT, x.transpose(1, -1, 0), x.swapaxes(0, -1), np.permute_dims(x)), S
        ),
        case(
            lambda x: (np.moveaxis(x, [0, 1], [-1, 0]), np.rollaxis(x, 2, 1), np.rollaxis(x, 0, 3)),
            S,
        ),
        case(lambda x: (x.squeeze(), x.squeeze(-1), np.expand_dims(x, (0, -1))), (1, 3, 1)),
        case(
            lambda x: (
                x.squeeze(0),
                x.T,
                x.ravel(),
                np.flip(x),
                np.roll(x, 1),
                np.tile(x, 2),
                x.repeat(2, 0),
                np.expand_dims(x, 0),
                np.pad(x, 1),
            ),
            (),
        ),
        case(
            lambda x: (
                x.ravel(),
                x.T,
                np.roll(x, 2, 0),
                np.roll(x, 1, 0),
                np.tile(x, 2),
                x.repeat(2, 1),
                np.pad(x, 1),
                np.triu(x),
                x.diagonal(),
                x.trace(),
            ),
            (0, 3),
        ),
        case(
            lambda x, y: (np.broadcast_to(x, (2, 3, 4)), *np.broadcast_arrays(x, y, 1)),
            (3, 1),
            (4,),
        ),
        case(lambda x, y: (*np.atleast_1d(x, y), np.atleast_2d(y), *np.atleast_3d(x, y)), (), (3,)),
        case(lambda x: (x.astype(complex), x.copy(), x.real.astype(int), np.conj(x)), (3,)),
        case(
            lambda x, y: (np.concatenate([x, y, x], -1), np.concat([x, y], None), np.append(x, y)),
            (2, 3),
            (2, 0),
        ),
        case(
            lambda x: (np.concatenate(x), np.concatenate([x, x], dtype=complex), np.append(x, 1)),
            S,
            named=False,
        ),
        case(
            lambda x, y: (
                np.stack([x, y], -1),
                np.hstack([x, y, 1]),
                np.vstack([x, y]),
                np.dstack([x, y]),
                np.column_stack([x, y]),
            ),
            (3,),
            (3,),
        ),
        case(
            lambda x, y: (np.hstack([x, y]), np.block([[x, y], [y, x]]), np.block([x[0], 1])),
            (2, 3),
            (2, 1),
        ),
        case(lambda x: (*np.unstack(x, axis=1), *x), S, named=False),
        case(lambda x: (*np.split(x, 2, 2), *np.split(x, [1, 5], 1), *np.array_split(x, 3, -1)), S),
        case(
            lambda x: (
                *np.split(x, [3, 1, -1], 2),
                *np.hsplit(x, 3),
                *np.vsplit(x, 2),
                *np.dsplit(x, [1]),
            ),
            S,
        ),
        case(lambda x: (np.flip(x), np.flip(x, (0, -1)), np.fliplr(x), np.flipud(x)), S),
        case(lambda x: [np.rot90(x, k, (2, 0)) for k in range(-1, 3)], S),
        case(
            lambda x: (
                np.roll(x, 5),
                np.roll(x, -1, 1),
                np.roll(x, (1, -6), (0, 2)),
                np.roll(x, (1, 2), 2),
                np.roll(x, 2, (1, 1, 2)),
            ),
            S,
        ),
        case(lambda x: np.roll(x, np.argmax(x)), (5,)),
        case(
            lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 1, 3)), np.tile(x, (0, 2)), np.tile(x, ())),
            (2, 3),
        ),
        case(lambda x: (x.repeat(2), x.repeat([2], 0), x.repeat([2, 0, 1], 1), x.repeat(0, -1)), S),
        case(lambda x: x.repeat(np.argsort(x)), (4,), batches=False),
        case(lambda x: (np.resize(x, (3, 5)), np.resize(x, 2)), (2, 3)),
        case(lambda x: (sliding_window_view(x, 2, 1), sliding_window_view(x, (1, 2, 4))), S),
        *(case(padded(mode), (2, 4)) for mode in PAD_MODES),
        *(
            case(padded(mode, reflect_type="odd"), (1, 4), dtypes=("int32",))
            for mode in ("reflect", "symmetric")
        ),
        case(padded("constant", constant_values=((1, 2), (3, 4))), (2, 4)),
        case(padded("linear_ramp", end_values=(1, 2)), (2, 4), dtypes=("float32",)),
        case(padded("mean", stat_length=(1, 3)), (2, 4)),
        case(
            lambda x: (
                np.pad(x, 1),
                np.pad(x, (0, 2)),
                np.pad(x, [[1], [2]]),
                np.pad(x, np.array([1, 2]), "edge"),
            ),
            (2, 3),
        ),
        case(lambda x: (np.triu(x), np.tril(x, -1), np.triu(x, 7), np.tril(x[0, 0], 1)), S),
        case(lambda x: (x.diagonal(), x.diagonal(-1, 2, 0), x.diagonal(9), x.trace(1, 1, 2)), S),
        case(
            lambda x: (
                np.linalg.diagonal(x, offset=1),
                np.linalg.trace(x),
                np.trace(x, dtype=complex),
            ),
            S,
        ),
        case(
            lambda x: (np.diag(x, 1), np.diag(x[0]), np.diag(x[0], -2), np.diagflat(x, 1)), (2, 3)
        ),
        case(
            lambda x: (
                x[np.diag_indices_from(x)],
                x[np.triu_indices_from(x, 1)],
                x[np.tril_indices_from(x)],
            ),
            (3, 3),
        ),
        case(lambda x: (np.vander(x), np.vander(x, 4, True), np.vander(x, 0)), (3,)),
        case(
            lambda x: (np.zeros_like(x), np.ones_like(x, int), np.full_like(x, 2.5, shape=3)),
            S,
        ),
        case(lambda x, v: np.full_like(x + v, v), S, (4,)),
        case(
            lambda a, b: (
                np.linspace(a, b, 4, axis=-1),
                np.linspace(0, b, 1),
                np.linspace(a, 1, 0),
            ),
            (2, 1),
            (3,),
        ),
        case(
            lambda a, b: (*np.linspace(a, b, 3, False, True), np.logspace(a, b, 3, base=2)), (), ()
        ),
        case(
            lambda x, y: (*np.meshgrid(x, y, x), *np.meshgrid(x, y, indexing="ij", sparse=True)),
            (2,),
            (3,),
        ),
    ]
)


def test_tile_with_more_repeats_than_axes():
    gradient = co.grad(lambda x: np.tile(x, (3, 2)).sum())
    np.testing.assert_array_equal(gradient(np.array([1.0, 2])), [6, 6])


def test_a_padding_value_has_a_gradient():
    def f(x, value):
        return np.pad(x, (1, 2), constant_values=value).sum()

    assert co.grad(f, (0, 1))(np.ones((1, 2)), 0.0)[1] == 4 * 5 - 2


def test_joining_promotes_and_each_gradient_has_its_own_dtype():
    def f(x, y):
        return np.concatenate([x, y, [1, 2]]) @ np.arange(5)

    gradients = co.grad(f, (0, 1))(np.float32([1, 1]), np.ones(1))
    assert_same(gradients, (np.float32([0, 1]), np.array([2.0])))


def test_queries_and_constants_are_plain():
    def f(x):
        assert (np.shape(x), np.ndim(x), np.size(x), np.size(x, -1)) == ((2, 3), 2, 6, 3)
        assert np.result_type(x, 1j) == np.complex64
        assert np.isrealobj(x) and not np.iscomplexobj(x)
        assert np.allclose(x, 1) and np.array_equal(x, x) and not np.array_equal(x, x[0])
        zeros = np.zeros_like(x)
        zeros[0] = 2
        return np.sum(x * zeros)

    assert_same(co.grad(f)(np.ones((2, 3), np.float32)), np.float32([[2, 2, 2], [0, 0, 0]]))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: x.reshape(4), co.ShapeError),
        (lambda x: x.ravel("K"), co.UnsupportedError),
        (lambda x: x.squeeze(0), co.ShapeError),
        (lambda x: np.concatenate([x, x.T]), co.ShapeError),
        (lambda x: np.concatenate([x, x[0]], 1), co.ShapeError),
        (lambda x: np.concatenate([x, x], dtype=int), co.InputError),
        (lambda x: np.stack([x, x.T]), co.ShapeError),
        (lambda x: np.block([[x], x]), co.InputError),
        (lambda x: np.split(x, 2, 1), co.ShapeError),
        (lambda x: np.split(x, 0), co.InputError),
        (lambda x: np.tile(x, -1), co.InputError),
        (lambda x: x.repeat([1, 2], 1), co.ShapeError),
        (lambda x: x.repeat([1, -2], 0), co.InputError),
        (lambda x: np.roll(x, (1, 2, 3), (0, 1)), co.ShapeError),
        (lambda x: np.pad(x, -1), co.InputError),
        (lambda x: np.pad(x, (1, 2, 3)), co.ShapeError),
        (lambda x: np.pad(x, 1, "edge", constant_values=1), co.InputError),
        (lambda x: np.pad(x, 1, print), co.UnsupportedError),
        (lambda x: np.pad(x[:0], 1, "wrap"), co.ShapeError),
        (lambda x: np.diag(x[None]), co.ShapeError),
        (lambda x: x[0].trace(), co.IndexingError),
    ],
)
def test_bad_calls_raise(f, error):
    with pytest.raises(error):
        on_tensor(f, np.ones((2, 3)))


def test_an_axis_attribute_is_refused_if_negative_or_else_is_right_under_vmap(rng):
    x = rng.normal(size=(2, 3, 3))
    for name in co.list_ops():
        cls = co.get(name)
        if not cls.__module__.startswith("customops.ops"):
            continue
        for field in {"axis", "axes"} & inspect.signature(cls).parameters.keys():
            try:
                op = cls(**{field: -1 if field == "axis" else (-1,)})
            except co.InputError as error:
                assert "from the front" in str(error)
                continue
            xs = (x, x) if name == "fixed_size" else (x,)
            assert_same(co.vmap(op)(*xs), looped(op, xs))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.pad(x, 2, "linear_ramp", end_values=7),
        lambda x: np.pad(x, 2, constant_values=-1),
        lambda x: np.diag(x, np.uint8(1)),
    ],
)
def test_unsigned_integers_wrap_around_only_where_they_do_in_numpy(f):
    xs = np.uint8([[1, 20], [200, 3]])
    assert_same(co.vmap(f)(xs), looped(f, [xs]))
